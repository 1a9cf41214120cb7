"""The moments, the reference and its solution in a checkpoint."""

from collections.abc import Mapping

import numpy as np

from streamreg.core import limits
from streamreg.core.block import Block, Layout, joined
from streamreg.core.checks import require
from streamreg.core.named import NamedValues
from streamreg.core.sparse import SparseRows
from streamreg.core.terms import PenaltyPath
from streamreg.engine.checkpoint import groups
from streamreg.exact.absorption import NO_COLUMN, count_levels
from streamreg.exact.accumulate import DENSE, FIRST_LEVEL
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.groups.reference import GroupedReference
from streamreg.exact.likelihood import Evidence
from streamreg.exact.reference import Reference
from streamreg.exact.sample import IMPORTANCE, MARGIN, PRIORITY, SCALE, Sample
from streamreg.exact.search import attach_path
from streamreg.exact.solution import STATISTICS, Solution
from streamreg.families.base import TOTALS, Family
from streamreg.model.document import Document, array, number, numbers, read_texts, write_texts
from streamreg.model.section import read_weights, write_weights

_SAMPLE_NOTES = {
    "margin": MARGIN,
    "scale": SCALE,
    "importance": IMPORTANCE,
    "priority": PRIORITY,
}


def write_moments(moments: Accumulator) -> Document:
    places, sums = moments.nonzero_sums()
    return {
        "intercept": moments.intercept,
        "standardize": moments.standardize,
        "full": moments.full,
        "rows": moments.rows,
        "log_weights": number(moments.log_weights),
        "size": moments.size,
        "categorical_count": moments.slot_columns,
        "exponents": moments.exponents,
        "missing_terms": moments.missing_term,
        "slot_terms": moments.slot_term,
        "places": places,
        "sums": sums,
        "slot_columns": moments.slot_column,
        "absorbed_column": moments.absorbed_column,
        "level_sums": np.ascontiguousarray(moments.level_sums()),
    }


def read_moments(document: Document) -> Accumulator:
    moments = Accumulator(document["intercept"], document["standardize"], full=document["full"])
    moments.rows, moments.log_weights = float(document["rows"]), float(document["log_weights"])
    moments.size, moments.slot_columns = int(document["size"]), int(document["categorical_count"])
    moments.missing_term = array(document["missing_terms"], np.int64)
    moments.slot_term = array(document["slot_terms"], np.int64)
    moments.exponents = array(document["exponents"], np.int64, (DENSE + moments.width,))
    require(DENSE + moments.width <= moments.size <= DENSE + limits.TERMS)
    require(moments.missing_term.max(initial=-1) < moments.size)
    moments.set_sums(document["places"], document["sums"])
    _read_levels(document, moments)
    return moments


def _read_levels(document: Document, moments: Accumulator) -> None:
    """Format 1 does not tell a slot's column, so its levels stay in the triangle."""
    terms = moments.slot_term
    moments.slot_column = array(document.get("slot_columns", np.full(len(terms), NO_COLUMN)), np.int32, terms.shape)
    require(bool(((moments.slot_column >= NO_COLUMN) & (moments.slot_column < len(terms))).all()))
    moments.level_counts = count_levels(moments.slot_column[terms >= 0])
    moments.absorbed_column = int(document.get("absorbed_column", NO_COLUMN))
    is_absorbed = terms >= moments.size
    require(np.array_equal(np.sort(terms[is_absorbed]), FIRST_LEVEL + np.arange(moments.absorbed)))
    require(bool((moments.slot_column[is_absorbed] == moments.absorbed_column).all()))
    if moments.absorbed:
        shape = moments.absorbed, 2, moments.size if moments.full else 1
        moments.table = np.require(array(document["level_sums"], shape=shape), requirements=["C", "W"])


def write_reference(reference: Reference) -> Document:
    return {
        "l1": reference.l1,
        "l2": reference.l2,
        "moments": write_moments(reference.moments),
        "curvature": write_moments(reference.curvature),
        "weights": reference.weights and write_weights(reference.weights),
        "rows": write_block(joined(reference.buffer)) if reference.buffer else None,
        "loss_offset": number(reference.loss_offset),
        "scale_sums": numbers(reference.scale_sums),
        "width": reference.width,
        "evidence": _write_evidence(reference.evidence),
        "prior_share": reference.prior_share,
        "sample": _write_sample(reference.sample),
        "earlier_weights": reference.earlier_weights and write_weights(reference.earlier_weights),
        "earlier_weight": number(reference.earlier_weight),
        "earlier_excess": number(reference.earlier_excess),
        "cut_blocks": reference.cut_blocks,
        **_write_groups(reference),
    }


def _write_groups(reference: Reference) -> Document:
    if not isinstance(reference, GroupedReference):
        return {}
    return {"groups": None if reference.groups is None else groups.write_sums(reference.groups)}


def read_reference(document: Document, family: Family, half_life: float | None) -> Reference:
    moments = read_moments(document["moments"])
    pooled = Reference(
        family=family,
        l1=document["l1"],
        l2=document["l2"],
        half_life=half_life,
        moments=moments,
        curvature=read_moments(document["curvature"]),
        weights=document["weights"] and read_weights(document["weights"]),
        buffer=[] if document["rows"] is None else [read_block(document["rows"])],
        loss_offset=float(document["loss_offset"]),
        scale_sums=array(document["scale_sums"], shape=(3,)),
        width=float(document.get("width", 0.0)),
        evidence=_read_evidence(document.get("evidence")),
        prior_share=float(document["prior_share"]),
        sample=_read_sample(document["sample"]),
        earlier_weights=document["earlier_weights"] and read_weights(document["earlier_weights"]),
        earlier_weight=min(float(document["earlier_weight"]), moments.weight),
        earlier_excess=float(document["earlier_excess"]),
        cut_blocks=document["cut_blocks"],
    )
    if "groups" not in document:
        return pooled
    sums = document["groups"] and groups.read_sums(document["groups"], moments.intercept, moments.standardize)
    return GroupedReference.of(pooled, sums)


def _write_evidence(evidence: Evidence) -> Document:
    return {
        "totals": numbers(evidence.totals),
        "pearson": number(evidence.pearson),
        "information": evidence.information and write_moments(evidence.information),
    }


def _read_evidence(document: Document | None) -> Evidence:
    if document is None:  # format 1 has none
        return Evidence(pearson=np.nan)
    information = document["information"] and read_moments(document["information"])
    return Evidence(array(document["totals"], shape=(TOTALS,)), float(document["pearson"]), information)


def _write_sample(sample: Sample) -> Document | None:
    if sample.rows is None or sample.notes is None:
        return None
    return {
        "rows": write_block(sample.rows),
        **{name: sample.notes[at] for name, at in _SAMPLE_NOTES.items()},
        "threshold": number(sample.threshold),
        "offered": sample.offered,
        "pull": number(sample.pull),
    }


def _read_sample(document: Document | None) -> Sample:
    if document is None:
        return Sample()
    rows = read_block(document["rows"])
    notes = np.empty((len(_SAMPLE_NOTES), len(rows)))
    for name, at in _SAMPLE_NOTES.items():
        notes[at] = document[name]
    return Sample(rows, notes, float(document["threshold"]), int(document["offered"]), float(document["pull"]))


def write_block(block: Block) -> Document:
    return {
        "numeric": np.array(block.dense).reshape(block.width, len(block)),
        "slots": block.slots,
        "targets": block.target,
        "weights": block.weights,
        "offsets": block.offsets,
        "groups": block.groups,
        "slot_count": block.layout.slot_count,
        "missing_slots": block.layout.blanks,
        "zeroed": block.layout.zeroed,
        "sparse": write_sparse(block.sparse),
    }


def write_sparse(rows: SparseRows | None) -> Document | None:
    return None if rows is None else dict(vars(rows))


def read_sparse(document: Document | None, row_count: int, slot_count: int) -> SparseRows | None:
    if document is None:
        return None
    starts, slots = array(document["starts"], np.int64, (row_count + 1,)), array(document["slots"], np.int32)
    require(starts[0] == 0 and bool((np.diff(starts) >= 0).all()) and slots.shape == (starts[-1],))
    require(((slots >= 0) & (slots < slot_count)).all())
    return SparseRows(starts, slots, array(document["values"], shape=slots.shape))


def read_block(document: Document) -> Block:
    layout = Layout(document["slot_count"], document["missing_slots"], document["zeroed"])
    targets = array(document["targets"])
    slots = array(document["slots"], np.int32, (len(layout.blanks), len(targets)))
    require(((slots >= 0) & (slots < layout.slot_count)).all())
    weights = None if document["weights"] is None else array(document["weights"], shape=targets.shape)
    dense = [array(column, shape=targets.shape) for column in document["numeric"]]
    sparse = read_sparse(document.get("sparse"), len(targets), layout.slot_count)  # format 1 has none
    offsets = None if document.get("offsets") is None else array(document["offsets"], shape=targets.shape)
    of_rows = None if document.get("groups") is None else array(document["groups"], np.int32, targets.shape)
    require(of_rows is None or bool(((of_rows >= -1) & (of_rows < limits.GROUPS)).all()))
    return Block(dense, slots, targets, weights, layout, sparse, offsets, of_rows)


def write_solution(solution: Solution) -> Document:
    return {
        "weights": write_weights(solution.linear),
        **_write_coefficients(solution),
        "has_intercept": solution.has_intercept,
        "intercept_stderr": number(solution.intercept_stderr),
        "errors": solution.errors,
        "clusters": solution.clusters,
        "rows": solution.rows,
        "rank": solution.rank,
        "loss": number(solution.loss),
        "r2": number(solution.r2),
        "sigma2": number(solution.sigma2),
        "log_likelihood": number(solution.log_likelihood),
        "scale": number(solution.scale),
        **{name: number(getattr(solution, name)) for name in STATISTICS},
        "l1": solution.l1,
        "l2": solution.l2,
        "collinear": solution.collinear,
        "approximate": solution.approximate,
        "unreliable": solution.unreliable,
        "separation": solution.separation,
        "path": solution.path and _write_path(solution.path),
        "groups": solution.groups and groups.write_fits(solution.groups),
    }


def _write_coefficients(solution: Solution) -> Document:
    coef, stderr = solution.coef, solution.stderr
    if not isinstance(coef, NamedValues):
        return {"terms": list(coef), "coef": numbers(coef.values()), "stderr": numbers(stderr[name] for name in coef)}
    errors = stderr.array if isinstance(stderr, NamedValues) else np.array(list(stderr.values()))
    return {"terms": write_texts(coef.names), "coef": coef.array, "stderr": errors}


def _read_coefficients(document: Document) -> list[Mapping[str, float]]:
    """The coefficients and their standard errors."""
    terms, columns = document["terms"], (document["coef"], document["stderr"])
    if isinstance(terms, list):
        return [dict(zip(terms, map(float, values), strict=True)) for values in columns]
    names = read_texts(terms)
    return [NamedValues(names, array(values, shape=(len(names),))) for values in columns]


def read_solution(document: Document, family: Family) -> Solution:
    weights = read_weights(document["weights"])
    coef, stderr = _read_coefficients(document)
    solution = Solution(
        linear=weights,
        intercept=weights.intercept,
        coef=coef,
        stderr=stderr,
        has_intercept=document["has_intercept"],
        intercept_stderr=float(document["intercept_stderr"]),
        errors=document["errors"],
        clusters=int(document.get("clusters", 0)),  # format 1 has none
        family=family,
        rows=document["rows"],
        rank=document["rank"],
        loss=float(document["loss"]),
        r2=float(document["r2"]),
        sigma2=float(document["sigma2"]),
        log_likelihood=float(document["log_likelihood"]),
        scale=float(document["scale"]),
        l1=document["l1"],
        l2=document["l2"],
        collinear=document["collinear"],
        approximate=document["approximate"],
        unreliable=document["unreliable"],
        separation=document["separation"],
        groups=document.get("groups") and groups.read_fits(document["groups"]),
    )
    for name in STATISTICS:
        setattr(solution, name, float(document.get(name, np.nan)))  # format 1 has none
    return _with_path(solution, document["path"])


def _write_path(path: PenaltyPath) -> Document:
    return {
        "penalty": path["penalty"],
        "values": numbers(path["values"]),
        "cv_mse": numbers(path["cv_mse"]),
        "terms": [{"name": name, "weights": numbers(weights)} for name, weights in path["standardised_coef"].items()],
    }


def _with_path(solution: Solution, document: Document | None) -> Solution:
    if document is None:
        return solution
    values, losses = array(document["values"]).tolist(), array(document["cv_mse"]).tolist()
    require(len(values) == len(losses) > 0)
    weights = {term["name"]: array(term["weights"]).tolist() for term in document["terms"]}
    return attach_path(solution, document["penalty"], values, losses, weights)
