"""Predicting from the `model` section alone, by the steps of docs/model-file.md and without streamreg."""

import itertools
import json
import math
import zipfile

import numpy as np
import pytest
from scipy.interpolate import BSpline
from support import table

import streamreg as sr

FUNCTIONS = {"log": math.log, "+": lambda a, b: a + b, "^": lambda a, b: a**b}


def evaluate(expression, row):
    if isinstance(expression, list):
        return FUNCTIONS[expression[0]](*(evaluate(argument, row) for argument in expression[1:]))
    value = row[expression] if isinstance(expression, str) else expression
    return math.nan if value is None else float(value)


def parts(factor, row):
    x, options = [evaluate(argument, row) for argument in factor["arguments"]], factor["options"]
    if factor["kind"] == "poly":
        return [x[0] ** k for k in range(1, options["degree"] + 1)]
    if factor["kind"] == "rbf":
        angles = np.dot(options["frequencies"], np.subtract(x, options["centre"])) + options["phases"]
        return np.cos(angles) * math.sqrt(2 / len(angles))
    if factor["kind"] == "bs":
        low, high, degree = options["lower_bound"], options["upper_bound"], options["degree"]
        knots = [low] * (degree + 1) + options["knots"] + [high] * (degree + 1)
        basis, inside = BSpline(knots, np.eye(len(knots) - degree - 1)[:, 1:], degree), np.clip(x[0], low, high)
        return basis(inside) + basis(inside, 1) * (x[0] - inside)
    return x


def predict(model, row):
    kinds, weights = {column["name"]: column["kind"] for column in model["columns"]}, model["weights"]

    def is_categorical(factor):
        return factor["kind"] == "category" or (factor["kind"] == "column" and kinds[factor["label"]] == "category")

    def level(product):
        cells = [row[factor["arguments"][0]] for factor in product if is_categorical(factor)]
        names = [str(cell).strip() if isinstance(cell, str) else "" for cell in cells]
        return "" if any(name.lower() in model["words"]["missing_level"] for name in names) else "\x1f".join(names)

    margin = weights["intercept"]
    for j, term in enumerate(model["numeric_terms"]):
        product = model["products"][term["product"]]
        combinations = itertools.product(*(parts(factor, row) for factor in product if not is_categorical(factor)))
        value = math.prod(list(combinations)[term["part"]])
        if term["level"] is not None and term["level"] != level(product):
            value = 0.0
        margin += weights["numeric"][j] * value if math.isfinite(value) else weights["if_missing"][j]
    for c, term in enumerate(model["categorical_terms"]):
        slots, name = dict(zip(term["levels"], term["slots"], strict=True)), level(model["products"][term["product"]])
        is_known = name in slots and (name or term["missing_rows"])
        margin += weights["slots"][slots[name]] if is_known else weights["if_unseen"][c]
    return {"identity": margin, "logit": 1 / (1 + math.exp(-margin))}[model["family"]["link"]]


@pytest.mark.parametrize("source", ["table", "feed"])
@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize(
    "terms",
    ["a + b + flag + kind", "poly(b, 2) + b + log(a) + kind:b + kind:side", "bs(a, df=5) + rbf(a, b, features=4)"],
)
def test_the_model_section_is_enough(terms, classes, source, tmp_path):
    frame = table(classes=classes).assign(side=["l", "r"] * 300)
    given = frame if source == "table" else iter(frame.to_dict("records"))
    run = sr.fit(given, formula=f"y ~ {terms}", out=tmp_path / "m")
    rows = frame[:60].to_dict("records")
    rows[0] |= {"kind": "new", "a": 9000.0}
    rows[1] |= {"b": None, "side": None}
    rows[2] |= {"kind": " N/A "}
    with zipfile.ZipFile(tmp_path / "m") as archive:
        model = json.loads(archive.read("model.json"))["model"]
    assert [predict(model, row) for row in rows] == pytest.approx(run.predict(rows), rel=1e-9)
