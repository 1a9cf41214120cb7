"""Which outputs a run has begun before its first checkpoint, so that `--resume` can tell them from others' files."""

import json

from streamreg.core import atomic
from streamreg.core.atomic import PathLike
from streamreg.engine.outputs import Mark

_SUFFIX = "outputs"


def write(out: PathLike, marks: dict[str, Mark]) -> None:
    if marks == read(out):  # writing it again would let a kill leave it empty
        return
    with atomic.writing(out):
        atomic.beside(out, _SUFFIX).write_text(json.dumps(marks))


def read(out: PathLike) -> dict[str, Mark]:
    try:
        return dict(json.loads(atomic.beside(out, _SUFFIX).read_text()))
    except (OSError, ValueError):
        return {}


def remove(out: PathLike) -> None:
    atomic.beside(out, _SUFFIX).unlink(missing_ok=True)
