"""Each row of a rotated log is read once. The feed is stepped by hand, so nothing depends on timing."""

import gzip
import json
import shutil

import pytest

from streamreg.sources.base import Reading, Request
from streamreg.sources.feeds.follow import Follow
from streamreg.sources.position import Position

REQUEST = Request(("x", "y"))


class Log:
    def __init__(self, folder, pattern):
        self.path, self.pattern = folder / "live.csv", str(folder / pattern)
        self.written, self.read, self.notes = 0, [], []
        self.position, self.stream = Position(), None

    def write(self, rows=5, header=True):
        is_empty = not self.path.exists() or not self.path.stat().st_size
        with self.path.open("a") as file:
            file.write("x,y\n" if is_empty and header else "")
            file.writelines(f"{x},1\n" for x in range(self.written, self.written + rows))
        self.written += rows

    def poll(self):
        self.stream = self.stream or Follow([self.pattern], Reading(follow=True)).stream(REQUEST, self.position)
        for _ in range(4):
            for piece in iter(self.stream.__next__, None):
                self.position.advance(piece.marks)
                self.notes += piece.notes
                if batch := piece.read(REQUEST):
                    self.read += map(int, batch.columns["x"].to_pylist())

    def stop(self):
        self.stream = None
        self.position = Position(json.loads(json.dumps(self.position.marks)))

    def rotate(self, copy, compress, between=lambda: None):
        """As logrotate does."""
        for number in range(8, 0, -1):
            for old in self.path.parent.glob(f"live.csv.{number}*"):
                old.rename(str(old).replace(f"csv.{number}", f"csv.{number + 1}"))
        first = self.path.with_name("live.csv.1")
        between()
        if copy:
            first.write_bytes(self.path.read_bytes()[:9])
            between()
            shutil.copy(self.path, first)
            between()
            self.path.write_bytes(b"")
        else:
            self.path.rename(first)
        between()
        if compress:
            packed = gzip.compress(first.read_bytes())
            for size in 15, len(packed):
                self.path.with_name("live.csv.1.gz").write_bytes(packed[:size])
                between()
            first.unlink()


@pytest.fixture(autouse=True)
def every_poll_lists(monkeypatch):
    monkeypatch.setattr("streamreg.sources.feeds.follow._LISTING_PERIODS", 0)
    monkeypatch.setattr("streamreg.sources.feeds.follow.QUIET", 0)


@pytest.mark.parametrize("pattern", ["live.csv", "live.csv*", "*.csv", ""])
@pytest.mark.parametrize("copy", [False, True], ids=["rename", "copytruncate"])
@pytest.mark.parametrize("compress", [False, True], ids=["plain", "gzip"])
@pytest.mark.parametrize("watching", ["each step", "late", "stopped"])
def test_rotations_lose_and_repeat_nothing(tmp_path, pattern, copy, compress, watching):
    log = Log(tmp_path, pattern)
    log.write()
    for rotations in 1, 2, 3, 1:
        log.poll()
        if watching == "stopped":
            log.stop()
        for _ in range(rotations):
            log.write()
            log.rotate(copy, compress, log.poll if watching == "each step" else lambda: None)
            log.write(12, header=not copy)
    log.poll()
    assert log.read == list(range(log.written))
    assert not log.notes


@pytest.mark.parametrize("pattern", ["live.csv", "live*"])
@pytest.mark.parametrize("name", ["live.csv.1", "live.csv-20240131", "live-2024-01-31.csv", "live.csv.copy"])
@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_copy_under_any_usual_name(tmp_path, pattern, name, is_overtaken):
    log = Log(tmp_path, pattern)
    log.write()
    log.poll()
    log.write()
    shutil.copy(log.path, tmp_path / name)
    if is_overtaken:  # rows are read that the copy lacks
        log.write()
        log.poll()
    log.path.write_bytes(b"")
    log.write()
    log.poll()
    assert log.read == list(range(log.written))


def test_older_rotations_and_other_files_are_left_alone(tmp_path):
    (tmp_path / "live.csv.1").write_text("x,y\n-1,1\n")
    log = Log(tmp_path, "live.csv")
    log.write()
    log.poll()
    log.stop()
    (tmp_path / "live-2.csv").write_text("x,y\n-2,1\n")
    for _ in range(2):
        log.rotate(copy=False, compress=True)
        log.write()
    log.poll()
    assert log.read == list(range(log.written))


def test_a_truncation_without_a_copy_is_told_of(tmp_path):
    log = Log(tmp_path, "live.csv")
    log.write()
    log.poll()
    log.path.write_bytes(b"")
    log.write()
    log.poll()
    assert log.read == list(range(log.written))
    assert "may be lost" in log.notes[0]
