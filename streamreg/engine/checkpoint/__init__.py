"""A run's state to and from the model file. Each key is written out by name, so classes may change freely."""

from typing import Any

from streamreg.core.atomic import PathLike
from streamreg.core.checks import require
from streamreg.core.tally import Tally
from streamreg.engine.checkpoint import exact, history, online, position, screen, softmax
from streamreg.engine.ledger import Ledger
from streamreg.engine.origin import Origin
from streamreg.engine.settings import Settings
from streamreg.engine.state import State
from streamreg.model import file, section
from streamreg.model.document import Document

# These are the keywords of `fit` and `solve`.
_SETTINGS = (
    *("command", "target", "model", "features", "categorical", "drop", "formula", "weight", "missing", "intercept"),
    *("standardize", "positive", "na", "l1", "l2", "lr", "batch_size", "window", "time", "id", "hold", "half_life"),
    *("reference", "best_subset", "robust_errors", "delay", "interval", "power", "quantile", "offset", "exposure"),
    *("cluster", "by"),
)


def save(state: State, path: PathLike) -> None:
    """The caller holds the file's lock."""
    if state.ended:
        state = state.without_rows()
    file.write(path, section.write_model(state.model()), _write_state(state))


def load(path: PathLike) -> State:
    with file.reading(path) as document:
        return _read_state(document["model"], document["checkpoint"])


def _write_state(state: State) -> Document:
    tally = state.tally
    fits: Any = softmax if state.family.is_multiclass else exact
    return {
        "settings": {name: getattr(state.settings, name) for name in _SETTINGS},
        "rows": {
            "read": tally.read,
            "skipped": [{"reason": reason, "rows": rows} for reason, rows in tally.skipped.items()],
            "examples": [{"reason": reason, "texts": texts} for reason, texts in tally.examples.items()],
        },
        "position": position.write(state.position),
        "learned": state.ledger.document(),
        "ranges": screen.write(state.encoder.screen.with_spans(state.encoder.schema.spans)),
        "like_codes": state.encoder.schema.like_codes,
        "history": history.write(state.encoder.history, state.ended),
        "outputs": [{"name": name, "mark": mark} for name, mark in state.outputs.items()],
        "reading": state.settings.reading,
        "read_as": state.read_as,
        "notes": [{"topic": topic, "text": text} for topic, text in state.notes.items()],
        "live": state.live,
        "ended": state.ended,
        "origin": state.origin and state.origin.document(),
        "online": state.online and online.write(state.online, keep_targets=not state.ended),
        "reference": state.reference and fits.write_reference(state.reference),
        "folds": [exact.write_moments(fold) for fold in state.folds],
        "solution": state.solution and fits.write_solution(state.solution),
    }


def _read_state(model: Document, checkpoint: Document) -> State:
    family, rows = section.read_family(model), checkpoint["rows"]
    settings = Settings(**{name: value for name, value in checkpoint["settings"].items() if name in _SETTINGS})
    settings.reading = dict(checkpoint.get("reading", {}))
    state = State(
        settings,
        section.read_encoder(model),
        tally=Tally(
            read=rows["read"],
            skipped={entry["reason"]: entry["rows"] for entry in rows["skipped"]},
            examples={entry["reason"]: entry["texts"] for entry in rows["examples"]},
        ),
        position=position.read(checkpoint["position"]),
        ledger=Ledger.from_document(checkpoint.get("learned")),
        outputs={entry["name"]: entry["mark"] for entry in checkpoint["outputs"]},
        read_as=checkpoint["read_as"],
        notes={entry["topic"]: entry["text"] for entry in checkpoint["notes"]},
        live=checkpoint["live"],
        ended=checkpoint["ended"],
        origin=Origin.from_document(checkpoint.get("origin")),
        folds=[exact.read_moments(fold) for fold in checkpoint["folds"]],
    )
    require(state.family == family)
    state.encoder.rows = state.rows_behind
    state.encoder.screen = screen.read(checkpoint.get("ranges", []))
    state.encoder.schema.spans = state.encoder.screen.spans()
    state.encoder.schema.like_codes = list(checkpoint.get("like_codes", []))
    state.encoder.schema.delay, state.encoder.schema.hold = settings.label_delay, settings.hold
    if state.encoder.history is not None:
        state.encoder.history = history.read(checkpoint["history"], state.encoder.schema)
    if checkpoint["online"] is not None:
        state.online = online.read(checkpoint["online"], state)
    _read_fits(checkpoint["reference"], checkpoint["solution"], state)
    return state


def _read_fits(reference: Any, solution: Any, state: State) -> None:
    family, half_life = state.family, state.settings.half_life
    if family.is_multiclass:
        multiclass: Any = reference and softmax.read_reference(reference, half_life, state.classes)
        state.reference = multiclass
        state.solution = solution and softmax.read_solution(solution, state.classes())
    else:
        state.reference = reference and exact.read_reference(reference, family, half_life)
        state.solution = solution and exact.read_solution(solution, family)
