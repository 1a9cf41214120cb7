"""The groups' sums and exact fits in a checkpoint."""

import numpy as np

from streamreg.core.checks import require, shaped
from streamreg.exact.accumulate import DENSE, LEAST_EXPONENT
from streamreg.exact.group_fits import GroupFits
from streamreg.exact.groups.sums import GREATEST_EXPONENT, GroupSums
from streamreg.model.document import Document, array
from streamreg.model.section import read_weights, write_weights

_FIGURES = "rows", "weight", "ranks", "freedom", "loss", "pooled_loss"


def write_sums(sums: GroupSums) -> Document:
    return {
        "size": sums.size,
        "categorical_count": sums.slot_columns,
        "missing_terms": sums.missing_term,
        "slot_terms": sums.slot_term,
        "rows": sums.rows[: len(sums)],
        "exponents": sums.exponents[: len(sums)],
        "sums": sums.used_sums(),
    }


def read_sums(document: Document, intercept: bool, standardize: bool) -> GroupSums:
    sums = GroupSums(intercept, standardize)
    sums.size, sums.slot_columns = int(document["size"]), int(document["categorical_count"])
    sums.missing_term = array(document["missing_terms"], np.int64)
    sums.slot_term = array(document["slot_terms"], np.int64)
    sums.rows = array(document["rows"])
    sums.count, dense = len(sums.rows), DENSE + sums.width
    sums.exponents = array(document["exponents"], np.int64, (sums.count, dense))
    sums.sums = np.require(document["sums"], requirements=["C", "W"])  # too large to copy
    require(shaped(sums.sums, (sums.count, 2, sums.size * (sums.size + 1) // 2), np.float64) and dense <= sums.size)
    require(max(sums.missing_term.max(initial=-1), sums.slot_term.max(initial=-1)) < sums.size)
    require(bool(((sums.exponents >= LEAST_EXPONENT) & (sums.exponents <= GREATEST_EXPONENT)).all()))
    return sums


def write_fits(fits: GroupFits) -> Document:
    return {
        "weights": write_weights(fits.weights),
        "terms": fits.terms,
        "coef": fits.coef,
        "stderr": fits.stderr,
        "separation": fits.separation.astype(np.uint8),
        **{name: getattr(fits, name) for name in _FIGURES},
    }


def read_fits(document: Document) -> GroupFits:
    weights, terms = read_weights(document["weights"]), list(document["terms"])
    tables = {name: array(document[name], shape=(len(weights), 1 + len(terms))) for name in ("coef", "stderr")}
    figures = {name: array(document[name], shape=(len(weights),)) for name in _FIGURES}
    separation = array(document["separation"], np.uint8, (len(weights),)) > 0
    return GroupFits(weights, terms, separation=separation, **tables, **figures)
