"""How kernels are compiled and cached."""

import functools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import platformdirs
import xxhash

from streamreg.core.kernel_cache import KernelCache

# No fastmath anywhere: the exact sums rely on the order of operations, and NaN means "missing".
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


@functools.cache
def _cache_folder() -> str:
    """numba keys its cache on a kernel's own file, so the folder is named after all kernel sources."""
    digest = xxhash.xxh3_64()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        if b"streamreg.core.jit import" in (source := path.read_bytes()):
            digest.update(source)
    return str(Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("streamreg"), digest.hexdigest()))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls: free of the GIL, and cached on disk where that can be written."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    folder, users = _cache_folder(), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = folder
    try:
        with suppress(RuntimeError):  # nowhere to write: compile in each process
            dispatcher._cache = KernelCache(function, Path(folder).name)
    finally:
        numba.config.CACHE_DIR = users
    return dispatcher


def inline(function: Callable[..., Any]) -> Any:
    """Compile a hot helper of kernels into its callers."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a helper of kernels that runs too seldom to be worth inlining."""
    return numba.njit(forceinline=False, no_cpython_wrapper=True, **_OPTIONS)(function)
