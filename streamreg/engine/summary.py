"""A run's state as figures: the JSON summary, and what the page shows."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from streamreg.core import limits
from streamreg.core.classwise import INTERCEPT, Classwise, Fitted, class_term
from streamreg.core.groupwise import Groupwise
from streamreg.core.linear import Linear
from streamreg.core.terms import Term, Terms, every_term
from streamreg.engine import group_summary
from streamreg.engine.state import State
from streamreg.exact.softmax.report import SoftmaxSolution
from streamreg.exact.solution import Solution
from streamreg.families.base import Family
from streamreg.features import casing, sentinels
from streamreg.features.factors import Expression
from streamreg.features.levels import JOINER
from streamreg.features.schema import Schema
from streamreg.model.model import WeightsSource
from streamreg.monitor import group_view, page, words
from streamreg.monitor.history import FOLLOWED_LEVELS, coefficients_of

_FOLLOWED_TERMS = 256
_WORST_GROUPS, _GROUPS_ON_A_PAGE = 10, 200
_ROWS_FOR_A_HINT = 10
_RARELY_BEYOND_BOUNDS = 1 / 200  # of the rows


def summarise(state: State, solution: Solution | None, terms: Terms | None = None) -> dict[str, Any]:
    """What `--json` prints. A live view passes the last `solution` that it had time for, and only some `terms`."""
    encoder, schema = state.encoder, state.encoder.schema
    terms = encoder.table_terms() if terms is None else terms
    rows = state.tally.summary()
    rows["skipped"].setdefault("missing target", 0)
    summary: dict[str, Any] = {"target": spell(schema.response), "rows": rows, "weights": state.default_weights()}
    if schema.labels is not None:
        summary["classes"] = schema.labels.summary()
    summary |= model_options(state.family, schema)
    if state.online is not None:
        weights = state.online_weights()
        in_sample = math.nan  # the moments hold no loss but the MSE
        if (
            state.reference
            and state.tally.used
            and state.family.scores.metric == "mse"
            and not isinstance(weights, Classwise)
        ):
            in_sample = state.reference.mse(weights)
        if isinstance(weights, Groupwise):
            weights = weights.pooled
        summary["online"] = {
            "model": state.learner_name,
            **online_figures(state),
            "loss": in_sample,
            "epoch_losses": state.online.epochs.losses,
            "intercept": weights.intercept + _baseline_effects(state, weights, solution),
            "coef": _named(weights, terms, schema),
        }
        if state.online.groups is not None:
            summary["online"]["worst_groups"] = _worst_groups(state)
        summary["ahead"] = _ahead(state, summary["weights"], state.is_spoiled(solution))
        summary |= {"alerts": state.online.alerts.latest, "alert_count": state.online.alerts.count}
    summary |= {
        "reference": solution and _reference(solution.only(terms.names()), terms),
        "left_out": encoder.left_out(),
        "missing": encoder.missing(),
        "read_as": state.read_as,
        "skipped_examples": state.tally.examples,
        "notes": _notes(state) + _hints(state) + _rare_classes_note(solution),
    }
    if schema.by:
        summary["groups"] = group_summary.summarise(state, solution)
    if absorbed := encoder.absorbed():
        summary["fixed_effects"] = absorbed
    return words.finite(summary)


def _worst_groups(state: State) -> list[dict[str, Any]]:
    assert state.online is not None and state.online.groups is not None and state.encoder.groups is not None
    worst = state.online.groups.worst(_WORST_GROUPS)
    names = state.encoder.groups.names_of(np.array([group for group, _, _ in worst], np.int64))
    return [
        {"group": name, "rows": rows, "progressive": loss} for name, (_, rows, loss) in zip(names, worst, strict=True)
    ]


def _baseline_effects(state: State, weights: Fitted, solution: Solution | None) -> float:
    """The online weights of the fixed effects' levels that the reference's intercept stands for. No table has them."""
    absorbed = state.encoder.absorbed()
    if not absorbed or solution is None or not solution.has_intercept or not isinstance(weights, Linear):
        return 0.0
    terms = state.encoder.terms()
    leading = every_term(Terms(terms, [levels.take(np.arange(len(levels))[:1]) for levels in terms.wide]))
    firsts = {term.group: term for term in reversed(list(leading))}
    effects = [firsts[group] for group, name in enumerate(state.encoder.levels) if name in absorbed and group in firsts]
    return sum(weights.named(Terms([term for term in effects if term.name not in solution.coef])).values())


def _named(weights: Fitted, terms: Terms, schema: Schema) -> dict[str, float]:
    if not isinstance(weights, Classwise):
        return dict(weights.named(terms).items())
    return {} if schema.labels is None else weights.named(terms, schema.labels.classes())


def model_options(family: Family, schema: Schema) -> dict[str, Any]:
    """Those that the model has, of its power, quantile, offset and exposure."""
    options = {family.parameter_name: family.parameter, "offset": schema.offset, "exposure": schema.exposure}
    return {name: value for name, value in options.items() if name and value is not None}


def for_terminal(state: State, lists_all: bool) -> tuple[dict[str, Any], Solution | None, int]:
    """A summary and a solution with the terms that a terminal may show, and the number of levels that they lack."""
    encoder, solution = state.encoder, state.solved()
    rows = words.shown_terms(has_online=state.online is not None)
    terms = encoder.table_terms(long=rows - 1, most_levels=None if lists_all else rows)
    unlisted = encoder.table_terms().size - terms.size
    if state.family.is_multiclass:
        unlisted *= len(state.class_names) - (getattr(solution, "base", None) is not None)
    summary = summarise(state, solution, terms)
    if state.settings.by and state.tally.used:
        summary["groups"]["lines"] = group_summary.table_of(state).lines(None if lists_all else _WORST_GROUPS)
    return summary, solution and solution.only(terms.names()), unlisted


def _reference(solution: Solution, terms: Terms) -> dict[str, Any]:
    return solution.summary() | solution.choices() | {"baselines": _baseline_levels(terms, solution)}


def online_figures(state: State) -> dict[str, Any]:
    """The scores of the predictions that the stream was given."""
    assert state.online is not None
    metrics, intervals = state.online.metrics, state.online.intervals
    delay = state.settings.delay or (None if math.isnan(metrics.mean_lag) else round(metrics.mean_lag))
    return metrics.figures() | {"delay": delay, "interval": intervals and intervals.figures()}


def _ahead(state: State, weights: WeightsSource, is_spoiled: bool) -> dict[str, Any]:
    assert state.online is not None
    figures = state.online.holdout.figures(state.online.metrics.rows)
    if is_spoiled:  # that figure was of other weights
        figures["reference"] = math.nan
    loss = figures[weights]
    losses = {"online": figures["online"], "reference": figures["reference"], "constant": figures["constant"]}
    return {
        "loss": loss,
        **state.family.scores.of_spread(loss, figures["variance"]),
        **losses,
        "rows": figures["rows"],
        "spoiled": is_spoiled,
    }


def _notes(state: State) -> list[str]:
    notes, labels = list(state.notes.values()), state.encoder.schema.labels
    if labels is not None and len(labels.names) == 1:
        notes.append(f"All rows so far are of one class, {labels.names[0]!r}")
    for name, levels in state.encoder.levels.items():
        notes += _merged_note(name, levels.merged())
        notes += _twins_note(name, levels.possible_twins())
        if levels.hashed >= 0:
            notes.append(f"The first {len(levels):,} levels of {name} have names; the others are hashed")
    if (groups := state.encoder.groups) is not None:
        notes += _merged_note(groups.column, groups.levels.merged())
    for name, slope_levels in state.encoder.slopes.items():
        notes += _merged_note(name, sorted(state.encoder.respelt.get(name, {}).items()))
        notes += _twins_note(name, slope_levels)
    for name, code in state.encoder.screen.missed:
        notes.append(f"{code:.15g} in {name} was learned as a number. It {sentinels.advice(code)}")
    for name, rows in state.encoder.outside.items():
        if rows > _RARELY_BEYOND_BOUNDS * state.tally.used:
            beyond = "goes on straight; give it lower_bound, upper_bound and knots"
            if name.startswith("haar("):
                beyond = "stays level; give it lower_bound and upper_bound"
            notes.append(
                f"The leading rows did not cover the data: {rows:,} rows lie beyond the bounds of {name}, "
                f"where it {beyond}"
            )
    if not (state.ended or state.live):
        notes.append("The run stopped before the end of its input; go on with --resume")
    return notes + (state.encoder.history.notes() if state.encoder.history else [])


def _hints(state: State) -> list[str]:
    schema, hints = state.encoder.schema, []
    if state.family.is_quadratic and state.tally.used >= _ROWS_FOR_A_HINT:
        mean, variance = state.target_moments()
        # Of all targets from 0 to 1 with this mean, only those at the two ends vary so much.
        if 0 < mean < 1 and math.isclose(variance, mean * (1 - mean), rel_tol=1e-9):
            hints.append(f"{spell(schema.response)} is always 0 or 1; for probabilities, use --model logistic")
    if len(schema.like_codes) == 1:
        hints.append(
            f"{schema.like_codes[0]} looks like codes, but was fitted as a number; for levels, name it with -c"
        )
    elif schema.like_codes:
        names = words.some(schema.like_codes)
        hints.append(f"{names} look like codes, but were fitted as numbers; for levels, name each with -c")
    return hints


def _rare_classes_note(solution: Solution | None) -> list[str]:
    if not isinstance(solution, SoftmaxSolution) or not (rare := solution.rare_classes()):
        return []
    return [
        f"Classes with only a row or two: {words.some(list(map(repr, rare)))}. If they are slips, name them with --na"
    ]


def _merged_note(name: str, merged: list[tuple[str, str]]) -> list[str]:
    pairs = ", ".join(f"{spelt} as {level}" for spelt, level in merged).replace(JOINER, ":")
    return [f"{name} has spellings that differ only in letter case, and were merged: {pairs}"] if pairs else []


def _twins_note(name: str, levels: Collection[str]) -> list[str]:
    twins = ", ".join(casing.twins(levels)).replace(JOINER, ":")
    return [f"{name} has separate levels that differ only in letter case: {twins}"] if twins else []


def _baseline_levels(terms: Terms, solution: Solution) -> dict[str, list[str]]:
    """Each level that the reference left out for the intercept to stand for, with the levels measured from it."""
    listed: Collection[str] = solution.coef
    if isinstance(solution, SoftmaxSolution):  # all classes have the same terms
        prefix = class_term(next((label for label in solution.classes_ if label != solution.base), ""), "")
        listed = {name.removeprefix(prefix) for name in solution.coef if name.startswith(prefix)}
    if not (solution.has_intercept or INTERCEPT in listed):
        return {}
    groups: dict[int, list[str]] = {levels.group: list(levels.names) for levels in terms.wide}
    for term in terms:
        if term.group >= 0:
            groups.setdefault(term.group, []).append(term.name)
    return {
        first: others
        for first, *others in groups.values()
        if first not in listed and all(name in listed for name in others)
    }


def spell(expression: Expression) -> str:
    if isinstance(expression, str):
        return expression
    if not isinstance(expression, list):
        return f"{expression:g}"
    name, arguments = expression[0], map(spell, expression[1:])
    if name[0].isalpha():
        return f"{name}({', '.join(arguments)})"
    return f"({f' {name} '.join(arguments)})"


def _deviations(state: State) -> np.ndarray:
    """Of each dense column, from whichever part has met them all."""
    width = len(state.encoder.dense)
    if state.reference is not None and state.reference.moments.rows and state.reference.moments.width == width:
        return state.reference.moments.spreads()[1, 1:]
    if state.online is not None and state.online.weights.width == width:
        return state.online.weights.scales()[1]
    return np.ones(width)


def _traces(terms: list[Term], snapshots: list[Fitted], labels: list[str]) -> dict[str, list[float]]:
    """Each coefficient's value in each snapshot. That of a class that had not come is 0."""
    traces: dict[str, list[float]] = {}
    for term in terms:
        if len(traces) >= _FOLLOWED_TERMS or not snapshots:
            break
        named = [coefficients_of(term, weights, labels) for weights in snapshots]
        traces |= {name: [values.get(name, 0.0) for values in named] for name in named[-1]}
    return traces


def view(state: State, solution: Solution | None) -> page.View:
    terms = state.encoder.table_terms(most_levels=limits.TERMS)
    deviations, online = _deviations(state), state.online
    followed = [
        term for term in terms if term.kind == "dense" or (term.kind == "slot" and term.position < FOLLOWED_LEVELS)
    ]
    units = {term.name: float(deviations[term.position]) for term in terms if term.kind == "dense"}
    if state.family.is_multiclass:
        units = {class_term(label, name): unit for label in state.class_names for name, unit in units.items()}
    summary = summarise(state, solution, terms)
    return page.View(
        summary=summary,
        history=online.metrics.history() if online else {},
        units=units,
        critical=solution.critical(0.95) if solution else math.nan,
        snapshot_rows=list(online.history.rows) if online else [],
        snapshots=_traces(followed, online.history.weights if online else [], state.class_names),
        path=solution.path if solution else None,
        groups=_group_rows(state, summary["groups"]) if state.settings.by and state.tally.used else None,
    )


def _group_rows(state: State, figures: dict[str, Any]) -> page.GroupRows:
    table = group_summary.table_of(state)
    remarks = [table.omitted(_GROUPS_ON_A_PAGE), *group_view.exact_lines(figures, state.family.scores.label)]
    return page.GroupRows(*table.cells(_GROUPS_ON_A_PAGE), list(filter(None, remarks)))
