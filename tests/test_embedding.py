"""Living in another program's process, or under its supervision."""

import os
import signal
import subprocess
import sys

import pytest
from support import COMMAND, started

import streamreg as sr

TABLE = {"x": list(range(5000)), "y": [i % 7 for i in range(5000)]}
KERNEL = """
from streamreg.core.jit import kernel

@kernel
def double(x):
    return 2 * x

print(double(21), sum(double.stats.cache_hits.values()))
"""


def handlers():
    return signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)


def test_half_read_watches_leave_the_handlers_to_the_host():
    before = handlers()
    watches = [sr.watch(TABLE, "y", chunk_rows=100) for _ in range(2)]
    for watch in watches:
        next(watch)
        assert handlers() == before
    for watch in watches:
        watch.close()
        assert handlers() == before


def test_a_signal_during_a_callback_leaves_a_checkpoint(tmp_path):
    sent = []

    def interrupt_once(report):
        if not sent:
            sent.append(report)
            signal.raise_signal(signal.SIGINT)
            sent.append("the callback went on")

    with pytest.raises(KeyboardInterrupt):
        sr.fit(TABLE, "y", chunk_rows=100, out=tmp_path / "model", callback=interrupt_once)
    assert len(sent) == 2
    assert 0 < sr.load(tmp_path / "model").rows["used"] < 5000


@pytest.fixture
def files(write, tmp_path):
    data = write("x,y\n1,2\n2,4\n3,7\n")
    sr.solve(data, "y", out=tmp_path / "model")
    return tmp_path / "model", data


@pytest.mark.parametrize("verb", ["show", "predict"])
def test_a_closed_output_is_an_error(files, verb):
    arguments = files[:1] if verb == "show" else files
    with started(verb, *arguments, command=["sh", "-c", 'exec "$@" >&-', "sh", *COMMAND]) as process:
        errors = process.stderr.read()
        assert process.wait() == 2
    assert errors.splitlines()[-1].startswith("error: standard output is closed")
    assert "Traceback" not in errors


@pytest.mark.parametrize("verb", ["show", "predict"])
def test_a_broken_pipe_is_quiet(files, verb):
    reading, writing = os.pipe()
    os.close(reading)
    arguments = files[:1] if verb == "show" else files
    with started(verb, *arguments, stdout=writing) as process:
        os.close(writing)
        assert "Error" not in process.stderr.read()
        assert process.wait() == 141


def test_sigterm_on_solve_has_its_own_status(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with started("solve", pipe, "--target", "y") as process, open(pipe, "w"):  # which waits for the reader
        process.terminate()
        assert process.wait(60) == 143


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:500] + bytes(500) + data[1000:]],
    ids=["empty", "cut", "zeroed"],
)
def test_a_damaged_kernel_is_compiled_again(write, tmp_path, damage):
    script, cache = write(KERNEL, "script.py"), tmp_path / "cache"

    def answer_and_hits():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        return subprocess.check_output([sys.executable, script], env=environment, text=True).split()

    assert answer_and_hits() == ["42", "0"]
    for path in filter(os.path.isfile, cache.rglob("*")):
        path.write_bytes(damage(path.read_bytes()))
    assert answer_and_hits() == ["42", "0"]
    assert answer_and_hits() == ["42", "1"]
