"""A softmax learner in a checkpoint: the learner of each class, and the forecasts of the rows that wait."""

import copy

import numpy as np

from streamreg.core import class_forecasts as cf
from streamreg.core.checks import require
from streamreg.engine.checkpoint import learner
from streamreg.model.document import Document, array, number
from streamreg.online.bank import Bank
from streamreg.online.softmax import SoftmaxWeights
from streamreg.online.weights import Weights


def write(weights: SoftmaxWeights) -> Document:
    cells = weights.pool.used()
    return {
        "classes": [learner.write(member) for member in weights.bank.members],
        "class_weights": weights.counts,
        "noise": number(weights.noise[0]),
        "cells": cells,
        "forecasts": weights.pool.cells[cells, : len(weights.counts)],
    }


def read(document: Document, blank: Weights) -> SoftmaxWeights:
    """`blank` is a logistic learner that has the run's settings and has learned nothing."""
    members, counts = [copy.copy(blank) for _ in document["classes"]], array(document["class_weights"])
    require(len(members) > 0 and len(counts) == max(len(members), 2))
    for saved, member in zip(document["classes"], members, strict=True):
        learner.read(saved, member)
    cells = array(document["cells"], np.int64)
    pool = cf.Pool()
    pool.reserve(len(counts))
    pool.take(int(cells.max(initial=0)))
    pool.cells[cells, : len(counts)] = document["forecasts"]
    pool.keep_only(cells)
    return SoftmaxWeights(Bank(members), counts, pool, float(document["noise"]))
