"""The `model` section of the file, as docs/model-file.md sets it out. Users' text is never a key in it."""

from typing import Any

import numpy as np

from streamreg import families
from streamreg.core import limits
from streamreg.core.block import Layout
from streamreg.core.checks import require
from streamreg.core.classwise import Classwise
from streamreg.core.groupwise import Groupwise
from streamreg.core.linear import Linear
from streamreg.families.base import Family
from streamreg.features import casing
from streamreg.features.column_levels import ColumnLevels, table_of
from streamreg.features.encoder import Encoder
from streamreg.features.factors import Factor
from streamreg.features.groups import Groups
from streamreg.features.labels import Labels
from streamreg.features.levels import Levels
from streamreg.features.naming import recipe_name
from streamreg.features.schema import Schema
from streamreg.features.strings import as_names, from_names
from streamreg.features.vocabulary import Vocabulary
from streamreg.model.document import Document, array, number, numbers, read_texts, write_texts
from streamreg.model.model import Model


def write_model(model: Model) -> Document:
    encoder, schema = model.encoder, model.encoder.schema
    are_few = _slot_weights(model.weights) <= limits.HASHED_LEVELS and not any(map(_is_long, encoder.levels.values()))
    return {
        "family": {"name": model.family.name, "link": model.family.link, "parameter": model.family.parameter},
        "target": _write_target(schema),
        "offset": schema.offset,
        "exposure": schema.exposure,
        "words": _write_words(schema.vocabulary),
        "columns": [
            {
                "name": name,
                "kind": kind,
                "level_words": schema.meaningful.get(name, []),
                "order": schema.orders.get(name, []),
                "code_width": schema.code_widths.get(name),
                "currency": schema.currencies.get(name),
            }
            for name, kind in schema.kinds.items()
        ],
        "products": [[_write_factor(factor) for factor in recipe] for recipe in schema.recipes],
        "numeric_terms": _write_numeric_terms(encoder),
        "categorical_terms": _write_categorical_terms(encoder),
        "sparse_terms": _write_sparse_terms(encoder.sparse) if schema.sparse else None,
        "groups": None if encoder.groups is None else _write_groups(encoder.groups),
        "weights": {"source": model.source, **write_weights(model.weights, as_lists=are_few)},
        "training": _write_training(encoder),
    }


def _slot_weights(weights: Linear | Classwise | Groupwise) -> int:
    if isinstance(weights, Groupwise):
        return sum(part.size for part in (weights.intercepts, weights.dense, weights.missing, weights.slot))
    return sum(map(_slot_weights, weights.classes)) if isinstance(weights, Classwise) else len(weights.slot)


def read_family(section: Document) -> Family:
    family = families.BY_NAME[section["family"]["name"]]
    return family.with_parameter(section["family"]["parameter"]) if family.parameter_name else family


def read_encoder(section: Document) -> Encoder:
    schema, training = _read_schema(section), section["training"]
    levels = {term["name"]: _read_levels(term) for term in section["categorical_terms"]}
    layout = Layout(training["slot_count"], [column.missing_slot for column in levels.values()], training["zeroed"])
    sparse = _read_sparse_terms(section.get("sparse_terms"))
    slots = list(sparse.slots.values())
    slots += [int(column.slots.values()[-1]) for column in levels.values()]
    for first_hashed in [sparse.hashed, *(column.hashed for column in levels.values())]:
        if first_hashed >= 0:
            slots.append(first_hashed + limits.HASHED_LEVELS - 1)
    require(all(type(slot) is int and 0 <= slot < layout.slot_count for slot in slots))
    return Encoder(
        schema,
        layout,
        dense={term["name"]: term["missing_rows"] for term in section["numeric_terms"]},
        levels=levels,
        slopes={entry["name"]: entry["levels"] for entry in training["slopes"]},
        outside={entry["label"]: entry["rows"] for entry in training["beyond_bounds"]},
        sparse=sparse,
        groups=_read_groups(section["groups"]) if schema.by else None,
    )


def write_weights(weights: Linear | Classwise | Groupwise, as_lists: bool = False) -> Document:
    """Lists suit another program, but hashed slots and wide columns are too long for them."""
    if isinstance(weights, Classwise):
        return {"classes": [write_weights(of_class, as_lists) for of_class in weights.classes]}
    if isinstance(weights, Groupwise):
        return {**write_weights(weights.pooled, as_lists), "groups": _write_groupwise(weights, as_lists)}
    return {
        "intercept": number(weights.intercept),
        "numeric": numbers(weights.dense),
        "if_missing": numbers(weights.missing),
        "slots": numbers(weights.slot) if as_lists else weights.slot,
        "if_unseen": numbers(weights.unseen),
    }


def read_weights(document: Document) -> Any:
    """A `Linear`, or a `Classwise` or `Groupwise` if that was written."""
    if "classes" in document:
        return Classwise([_read_linear(of_class) for of_class in document["classes"]])
    if "groups" in document:
        return _read_groupwise(document["groups"], _read_linear(document))
    return _read_linear(document)


def _write_groupwise(weights: Groupwise, as_lists: bool) -> Document:
    """Each table is flat, one group after another."""
    tables = {
        "intercept": weights.intercepts,
        "numeric": weights.dense,
        "if_missing": weights.missing,
        "slots": weights.slot,
        "if_unseen": weights.unseen,
    }
    flat = {key: numbers(table.ravel().tolist()) if as_lists else table.ravel() for key, table in tables.items()}
    return {"own": weights.own.tolist() if as_lists else weights.own.astype(np.uint8), **flat}


def _read_groupwise(document: Document, pooled: Linear) -> Groupwise:
    own = array(document["own"], np.uint8) > 0
    widths = {"numeric": pooled.dense, "if_missing": pooled.missing, "slots": pooled.slot, "if_unseen": pooled.unseen}
    tables = [
        array(document[key], shape=(len(own) * len(row),)).reshape(len(own), len(row)) for key, row in widths.items()
    ]
    return Groupwise(pooled, own, array(document["intercept"], shape=own.shape), *tables)


def _write_groups(groups: Groups) -> Document:
    return {
        "column": groups.column,
        "names": write_texts(as_names(groups.names())) if _is_long(groups.levels) else groups.names().to_pylist(),
        "case": groups.levels.case,
        "spellings": groups.levels.spellings,
    }


def _read_groups(document: Document) -> Groups:
    require(document["case"] in casing.RULES)
    groups = Groups.start(document["column"], document["case"])
    names = from_names(read_texts(document["names"]))
    groups.levels.slots.add(names, 1 + np.arange(len(names)))
    groups.levels.spellings = document["spellings"]
    return groups


def _read_linear(document: Document) -> Linear:
    dense = array(document["numeric"])
    return Linear(
        intercept=float(document["intercept"]),
        dense=dense,
        missing=array(document["if_missing"], shape=dense.shape),
        slot=array(document["slots"]),
        unseen=array(document["if_unseen"]),
    )


def _write_target(schema: Schema) -> Document:
    classes = None
    if schema.labels is not None:
        classes = {**schema.labels.summary(), "met": schema.labels.names, "keeps_case": schema.labels.keeps_case}
        classes["open"] = schema.labels.is_open
    return {"expression": schema.response, "classes": classes}


def _write_words(vocabulary: Vocabulary) -> Document:
    return {
        "missing_level": sorted(vocabulary.missing_levels),
        "missing_number": sorted(vocabulary.missing_numbers),
        "true": sorted(vocabulary.true),
        "false": sorted(vocabulary.false),
        "na": sorted(vocabulary.na),
        "names": sorted(vocabulary.names),
    }


def _write_factor(factor: Factor) -> Document:
    return {"kind": factor.kind, "label": factor.label, "arguments": factor.arguments, "options": factor.options}


def _write_numeric_terms(encoder: Encoder) -> list[Document]:
    origins = encoder.dense_origins()
    return [
        {
            "name": name,
            "product": origins[name].recipe,
            "part": origins[name].part,
            "level": origins[name].level,
            "missing_rows": missing_rows,
        }
        for name, missing_rows in encoder.dense.items()
    ]


def _write_categorical_terms(encoder: Encoder) -> list[Document]:
    products = {recipe_name(recipe): k for k, recipe in enumerate(encoder.schema.recipes)}
    return [
        {
            "name": name,
            "product": products[name],
            "levels": write_texts(as_names(levels.slots.names())) if _is_long(levels) else list(levels.slots),
            "slots": levels.slots.values() if _is_long(levels) else levels.slots.values().tolist(),
            "first_hashed_slot": levels.hashed if levels.hashed >= 0 else None,
            "missing_rows": levels.missing,
            "case": levels.case,
            "spellings": levels.spellings,
        }
        for name, levels in encoder.levels.items()
    ]


def _is_long(levels: ColumnLevels) -> bool:
    return len(levels) >= limits.NAMED_LEVELS


def _read_levels(term: Document) -> ColumnLevels:
    first_hashed = term["first_hashed_slot"]
    names = from_names(read_texts(term["levels"]))
    slots = array(term["slots"], np.int32, (len(names),))
    require(names[0].as_py() == "" and slots[0] >= 0 and bool((slots[1:] > slots[:-1]).all()))
    require(term["case"] in casing.RULES)
    hashed = -1 if first_hashed is None else first_hashed
    return ColumnLevels(table_of(names, slots), hashed, term["missing_rows"], term["case"], term["spellings"])


def _write_sparse_terms(terms: Levels) -> Document:
    first_hashed = terms.hashed if terms.hashed >= 0 else None
    return {"names": list(terms.slots), "slots": list(terms.slots.values()), "first_hashed_slot": first_hashed}


def _read_sparse_terms(terms: Document | None) -> Levels:
    if terms is None:
        return Levels({}, case=casing.NEVER)
    first_hashed = terms["first_hashed_slot"]
    slots = dict(zip(terms["names"], terms["slots"], strict=True))
    return Levels(slots, -1 if first_hashed is None else first_hashed, case=casing.NEVER)


def _write_training(encoder: Encoder) -> Document:
    """What only further learning needs of the encoding."""
    schema = encoder.schema
    return {
        "all_columns": schema.open,
        "categorical": schema.categorical,
        "drop": schema.dropped,
        "weight": schema.weight,
        "id": schema.id,
        "time": schema.time,
        "needs_time": schema.wants_time,
        "local_times": schema.has_local_times,
        "complete_rows": schema.complete_rows,
        "intercept": schema.intercept,
        "has_classes": schema.has_classes,
        "positive": schema.positive,
        "may_be_softmax": schema.may_be_softmax,
        "left_out": [{"name": name, "reason": reason} for name, reason in schema.left_out.items()],
        "leading_columns": schema.leading_columns,
        "slot_count": encoder.layout.slot_count,
        "zeroed": encoder.layout.zeroed,
        "slopes": [{"name": name, "levels": levels} for name, levels in encoder.slopes.items()],
        "beyond_bounds": [{"label": label, "rows": rows} for label, rows in encoder.outside.items()],
    }


def _read_schema(section: Document) -> Schema:
    training, words, classes = section["training"], section["words"], section["target"]["classes"]
    columns = section["columns"]
    orders = {column["name"]: column["order"] for column in columns if column["order"]}
    labels, is_softmax = None, read_family(section).is_multiclass
    if classes is not None:
        order = orders.get(section["target"]["expression"], [])
        labels = Labels(training["positive"], classes["met"], order=order, keeps_case=classes["keeps_case"])
        labels.is_open, labels.is_softmax = classes.get("open", False), is_softmax
    return Schema(
        response=section["target"]["expression"],
        recipes=[
            [Factor(factor["kind"], factor["label"], factor["arguments"], factor["options"]) for factor in product]
            for product in section["products"]
        ],
        open=training["all_columns"],
        categorical=training["categorical"],
        dropped=training["drop"],
        weight=training["weight"],
        offset=section.get("offset"),  # format 1 has neither
        exposure=section.get("exposure"),
        by=section["groups"]["column"] if section.get("groups") else None,
        id=training["id"],
        time=training["time"],
        wants_time=training["needs_time"],
        has_local_times=training.get("local_times", False),  # format 1 has no lags
        complete_rows=training["complete_rows"],
        intercept=training["intercept"],
        has_classes=training["has_classes"],
        positive=training["positive"],
        target_range=read_family(section).target_range,
        vocabulary=Vocabulary(
            missing_levels=frozenset(words["missing_level"]),
            missing_numbers=frozenset(words["missing_number"]),
            true=frozenset(words["true"]),
            false=frozenset(words["false"]),
            na=frozenset(words["na"]),
            names=frozenset(words["names"]),
        ),
        kinds={column["name"]: column["kind"] for column in section["columns"]},
        meaningful={column["name"]: column["level_words"] for column in section["columns"] if column["level_words"]},
        left_out={entry["name"]: entry["reason"] for entry in training["left_out"]},
        labels=labels,
        is_softmax=is_softmax,
        may_be_softmax=training.get("may_be_softmax", False) and not is_softmax,
        orders=orders,
        code_widths={column["name"]: column["code_width"] for column in columns if column["code_width"]},
        sparse=section.get("sparse_terms") is not None,
        leading_columns=int(training.get("leading_columns", 0)),
        currencies={column["name"]: column["currency"] for column in columns if column.get("currency")},
    )
