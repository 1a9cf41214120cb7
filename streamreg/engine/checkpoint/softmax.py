"""A softmax model's reference and solution in a checkpoint."""

from collections.abc import Callable
from dataclasses import fields

import numpy as np

from streamreg.core.block import Layout, joined
from streamreg.core.checks import require
from streamreg.core.classwise import Classes
from streamreg.engine.checkpoint import exact
from streamreg.exact.softmax.basis import Basis
from streamreg.exact.softmax.expansion import Expansion
from streamreg.exact.softmax.reference import Quadratic, SoftmaxReference
from streamreg.exact.softmax.report import SoftmaxSolution
from streamreg.exact.softmax.sample import Sample
from streamreg.families import SOFTMAX
from streamreg.model.document import Document, array, number


def write_reference(reference: SoftmaxReference) -> Document:
    layout, sample = reference.layout, reference.sample
    return {
        "l1": reference.l1,
        "l2": reference.l2,
        "moments": exact.write_moments(reference.moments),
        "classes": list(reference.class_weights),
        "class_weights": list(reference.class_weights.values()),
        "slot_count": layout.slot_count,
        "missing_slots": layout.blanks,
        "zeroed": layout.zeroed,
        "quadratic": reference.quadratic and _write_quadratic(reference.quadratic),
        "weights": reference.weights,
        "rows": exact.write_block(joined(reference.buffer)) if reference.buffer else None,
        "sample": sample and _write_sample(sample),
        "blocks": reference.blocks,
        "earlier_weight": number(reference.earlier_weight),
        "earlier_excess": number(reference.earlier_excess),
        "cut_blocks": reference.cut_blocks,
    }


def read_reference(document: Document, half_life: float | None, classes: Callable[[], Classes]) -> SoftmaxReference:
    moments, indices = exact.read_moments(document["moments"]), array(document["classes"], np.int64)
    require(((indices >= 0) & (indices < len(classes().names))).all())
    reference = SoftmaxReference(
        l1=document["l1"],
        l2=document["l2"],
        half_life=half_life,
        moments=moments,
        classes=classes,
        class_weights=dict(zip(indices.tolist(), map(float, document["class_weights"]), strict=True)),
        layout=Layout(document["slot_count"], document["missing_slots"], document["zeroed"]),
        buffer=[] if document["rows"] is None else [exact.read_block(document["rows"])],
        sample=document["sample"] and _read_sample(document["sample"], len(indices)),
        blocks=int(document["blocks"]),
        earlier_weight=float(document["earlier_weight"]),
        earlier_excess=float(document["earlier_excess"]),
        cut_blocks=int(document["cut_blocks"]),
    )
    if document["quadratic"] is not None:
        basis = Basis.complete(moments, indices)  # the moments change only when the quadratic does
        reference.quadratic = _read_quadratic(document["quadratic"], basis)
        reference.weights = array(document["weights"], shape=basis.shape)
    return reference


def _write_quadratic(quadratic: Quadratic) -> Document:
    return {"centre": quadratic.centre, "expansion": quadratic.expansion.flat()}


def _read_quadratic(document: Document, basis: Basis) -> Quadratic:
    expansion = Expansion.of_flat(array(document["expansion"]), basis.shape)
    return Quadratic(basis, array(document["centre"], shape=basis.shape), expansion)


def _write_sample(sample: Sample) -> Document:
    return {
        "rows": exact.write_block(sample.rows),
        "margins": np.ascontiguousarray(sample.margins),
        "importance": sample.importance,
        "priority": sample.priority,
        "threshold": number(sample.threshold),
    }


def _read_sample(document: Document, classes: int) -> Sample:
    rows = exact.read_block(document["rows"])
    importance, priority = (array(document[key], shape=(len(rows),)) for key in ("importance", "priority"))
    margins = array(document["margins"], shape=(classes, len(rows)))
    return Sample(rows, margins, importance, priority, float(document["threshold"]))


def write_solution(solution: SoftmaxSolution) -> Document:
    return exact.write_solution(solution) | {"base": solution.base, "class_weights": solution.class_weights}


def read_solution(document: Document, classes: Classes) -> SoftmaxSolution:
    plain = exact.read_solution(document, SOFTMAX)
    shared = {field.name: getattr(plain, field.name) for field in fields(plain)}
    class_weights = array(document["class_weights"], shape=(len(classes.names),))
    return SoftmaxSolution(**shared, classes=classes, base=document["base"], class_weights=class_weights)
