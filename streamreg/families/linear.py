"""Squared loss, ½(y − ŷ)²."""

from streamreg.families.base import Family

DEFAULT_RIDGE = 1e-4


class Squared(Family):
    name = "linear"
    code = 0
    learners = {"lms": 0.0, "ridge": DEFAULT_RIDGE}
    is_quadratic = True


FAMILY = Squared()
