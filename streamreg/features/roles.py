"""The target, weights, offsets and times of a batch, each checked for what its role allows."""

import numpy as np

from streamreg.core.errors import excerpt
from streamreg.features import zones
from streamreg.features.evaluation import Evaluation
from streamreg.features.factors import columns_in, evaluate
from streamreg.features.faults import Exclusion
from streamreg.features.labels import Labels

LARGEST_OFFSET = 700  # its exponential is still finite


def read_target(evaluation: Evaluation) -> np.ndarray:
    schema = evaluation.schema
    if schema.labels is None:
        return _numeric_target(evaluation)
    if schema.shares(evaluation.batch) is None:
        return _class_indices(evaluation, schema.labels)
    shares = _numeric_target(evaluation)
    return shares if schema.labels.positive == 1 else 1 - shares  # between the indices of the two classes


def _numeric_target(evaluation: Evaluation) -> np.ndarray:
    schema = evaluation.schema
    target = np.array(evaluate(schema.response, evaluation.inputs(columns_in(schema.response))))
    low, high = (0.0, 1.0) if schema.labels else schema.target_range
    if low > -np.inf or high < np.inf:
        problem = f"is out of range: this model's target must be {_range_in_words(low, high)}; mend it"
        evaluation.faults.add((target < low) | (target > high), "target out of range", schema.target, problem)
    return target


def _class_indices(evaluation: Evaluation, labels: Labels) -> np.ndarray:
    coded = evaluation.schema.coded(evaluation.batch, evaluation.schema.target)
    indices = [labels.index(name) if name else np.nan for name in coded.names]
    if None in indices:
        is_unknown = np.array([index is None for index in indices])
        _report_unknown_classes(evaluation, labels, is_unknown[coded.codes])
    return np.array(indices, np.float64)[coded.codes]


def _report_unknown_classes(evaluation: Evaluation, labels: Labels, rows: np.ndarray) -> None:
    if labels.is_multiclass:  # only a fixed model does not know them all
        evaluation.faults.unscorable.append(Exclusion(rows, "unseen class"))
        return
    problem = (
        f"is a third class, after {' and '.join(map(excerpt, labels.names))}; a logistic model takes two, "
        "so mend it or name it with --na, or fit --model softmax"
    )
    evaluation.faults.add(rows, "third class", evaluation.schema.target, problem)


def read_weights(evaluation: Evaluation) -> np.ndarray | None:
    return np.array(evaluation.number(evaluation.schema.weight)) if evaluation.schema.weight else None


def read_offsets(evaluation: Evaluation) -> np.ndarray | None:
    schema = evaluation.schema
    if not schema.offset_columns:
        return None
    offsets = np.array(evaluation.number(schema.offset)) if schema.offset else np.zeros(evaluation.batch.rows)
    if schema.offset:
        is_huge = np.isfinite(offsets) & (np.abs(offsets) > LARGEST_OFFSET)
        problem = "is too large for a logarithm, which an offset is; give an amount with --exposure"
        evaluation.faults.add(is_huge, "offset out of range", schema.offset, problem)
    if schema.exposure:
        exposures = evaluation.number(schema.exposure)
        evaluation.faults.add(exposures < 0, "negative exposure", schema.exposure, "is negative; mend it")
        with np.errstate(all="ignore"):
            offsets += np.log(exposures)
    return offsets


def read_times(evaluation: Evaluation) -> np.ndarray | None:
    if not (name := evaluation.schema.time):
        return None
    if evaluation.schema.has_local_times and name in evaluation.batch.columns:
        problem = "has no zone, and the earlier times have one; give it theirs"
        evaluation.faults.add(zones.lack_zone(evaluation.batch.columns[name]), "time without a zone", name, problem)
    return evaluation.number(name)


def _range_in_words(low: float, high: float) -> str:
    if high < np.inf:
        return f"from {low:g} to {high:g}"
    return "above 0" if low > 0 else "0 or more"
