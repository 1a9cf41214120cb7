"""Whether a local file is still being written."""

import glob
import os
import stat
import time
from contextlib import suppress

_CLOCK_SLACK = 0.05  # seconds by which a file's time may lag
# The last look at all processes: when it began, and the paths that it found. It serves a folder's many files.
_last_look: tuple[float, set[str]] = (0.0, set())
_LOOK_SECONDS = 1.0


def is_open_for_writing(path: str) -> bool:
    """As far as Linux shows this user. Elsewhere it is False."""
    global _last_look
    real_path = os.path.realpath(path)
    looked_at, paths = _last_look
    has_changed_since = os.path.getmtime(path) + _CLOCK_SLACK >= looked_at
    is_stale = time.time() - looked_at >= _LOOK_SECONDS
    may_have_closed = real_path in paths
    if has_changed_since or is_stale or may_have_closed:
        looked_at, paths = time.time(), _written_paths()
        _last_look = looked_at, paths
    return real_path in paths


def _written_paths() -> set[str]:
    paths = set()
    for descriptor in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):  # it was closed meanwhile
            if os.lstat(descriptor).st_mode & stat.S_IWUSR:  # the link shows the mode that it was opened in
                paths.add(os.readlink(descriptor))
    return paths
