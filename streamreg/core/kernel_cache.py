"""Compiled kernels on disk. A file that is damaged, or cannot be written, costs only a compilation."""

import pickle
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from streamreg.core.atomic import atomic
from streamreg.core.errors import StreamregError

_CHECKSUM_BYTES = 8


class KernelCache(FunctionCache):
    """numba's own files have no checksum, so it would run whatever machine code they hold."""

    def __init__(self, function: Callable[..., Any], sources_digest: str) -> None:
        super().__init__(function)
        stem = Path(self.cache_path, self._impl.filename_base)
        stamp = (numba.__version__, sources_digest, self._impl.locator.get_source_stamp())
        self._cache_file: Any = _CheckedFiles(stem, stamp)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError, StreamregError):  # such as a full disk
            super().save_overload(sig, data)


class _CheckedFiles:
    """One file for each signature of a kernel. With no index, processes that compile at once cannot mix them up."""

    def __init__(self, stem: Path, stamp: Hashable) -> None:
        self.stem = stem
        self.stamp = stamp

    def _path(self, key: Hashable) -> Path:
        return Path(f"{self.stem}.{xxhash.xxh3_64_hexdigest(repr(key).encode())}.kernel")

    def load(self, key: Hashable) -> Any:
        """None if the kernel must be compiled."""
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != xxhash.xxh3_64_digest(payload):
            return None
        stamp, pickled = pickle.loads(payload)
        if stamp != self.stamp:  # another version's objects may not unpickle
            return None
        saved_key, compiled = pickle.loads(pickled)
        return compiled if saved_key == key else None

    def save(self, key: Hashable, compiled: Any) -> None:
        payload = pickle.dumps((self.stamp, dumps((key, compiled))))
        with atomic(self._path(key)) as file:
            file.write(xxhash.xxh3_64_digest(payload) + payload)
