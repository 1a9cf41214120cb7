"""Stop anywhere, and go on from there."""

import json
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import COMMAND, assert_same, lines_in, started, table, wait_for

import streamreg as sr
from streamreg.core import atomic

FRAME = table(3000)

# Imports once, then forks a run for each kill, so that the kills fall on work and not on start-up.
KILLER = """
import json, os, random, signal, sys, time
import streamreg as sr
from streamreg.engine.ordered.warm_up import warm_up
from streamreg.engine.settings import Settings

source, options = sys.argv[1], json.loads(sys.argv[2])
sr.fit([{"x": 1, "y": 1}], "y") and warm_up(Settings("fit"))
import filelock, pyarrow.parquet, streamreg.sources.files.source
random.seed(0)
for _ in range(50):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        for k, _ in enumerate(sr.watch(source, "y", **options)):
            os.write(writer, b".")
            time.sleep(0.02 * (k > 0))
        os._exit(0)
    os.close(writer)
    if random.random() < 0.6:
        os.read(reader, 1)
    time.sleep(random.uniform(0, 0.03))
    os.kill(child, signal.SIGKILL)
    print(os.waitpid(child, 0)[1])
    os.close(reader)
"""


@pytest.mark.parametrize(("kind", "model"), [("csv", "lms"), ("parquet", "logistic")])
def test_fifty_kills_end_as_an_unbroken_run(tmp_path, kind, model):
    frame, source = table(200_000, classes=model == "logistic"), tmp_path / f"data.{kind}"
    frame.to_csv(source, index=False) if kind == "csv" else frame.to_parquet(source, row_group_size=7000)

    def options(name):
        paths = {"out": f"{name}.model", "predictions": f"{name}.{kind}", "log": f"{name}.log"}
        return {key: str(tmp_path / path) for key, path in paths.items()} | {"resume": True, "chunk_rows": 500}

    unbroken = sr.fit(source, "y", **options("whole"))
    script = [
        sys.executable,
        "-W",
        "ignore",
        "-c",
        KILLER,
        source,
        json.dumps(options("cut") | {"checkpoint_every": 0.002}),
    ]
    done = subprocess.run(script, capture_output=True, text=True, timeout=600)
    assert (done.stdout.split(), done.stderr) == (["9"] * 50, "")
    assert 0 < sr.load(tmp_path / "cut.model").rows["read"] < 200_000
    assert_same(sr.fit(source, "y", **options("cut")), unbroken, 1e-12)
    read = pd.read_csv if kind == "csv" else pd.read_parquet
    pd.testing.assert_frame_equal(read(tmp_path / f"cut.{kind}"), read(tmp_path / f"whole.{kind}"), check_exact=True)
    logs = [pd.read_json(tmp_path / f"{name}.log", lines=True)[["row", "rolling"]] for name in ("cut", "whole")]
    pd.testing.assert_frame_equal(*logs)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_checkpoint(tmp_path, number):
    table(60_000).to_csv(source := tmp_path / "data.csv", index=False)
    out, log = tmp_path / "model", tmp_path / "log"
    with started("fit", source, "--target", "y", "--out", out, "--log", log, "--chunk-rows", 5) as process:
        wait_for(lambda: lines_in(log))
        process.send_signal(number)
        assert process.wait(60) == 128 + number
        assert "--resume" in process.stdout.read()
    assert 0 < sr.load(out).rows["read"] < 60_000
    assert_same(sr.fit(source, "y", out=out, resume=True), sr.fit(source, "y"))


@pytest.mark.parametrize("stop_at", [1, 5, 11])
def test_a_table_and_its_epochs_resume(tmp_path, stop_at):
    options = {"chunk_rows": 100, "epochs": 3, "batch_size": 7, "out": tmp_path / "model", "resume": True}
    reports = sr.watch(FRAME, "y", **options)
    for _ in range(stop_at):
        next(reports)
    reports.close()
    for _ in range(2):
        assert_same(sr.fit(FRAME, "y", **options), sr.fit(FRAME, "y", epochs=3, batch_size=7))


def test_a_bad_row_can_be_mended_and_the_run_resumed(tmp_path, write):
    lines = FRAME.to_csv(index=False).splitlines(keepends=True)
    path = write("".join([*lines[:2500], "oops\n", *lines[2500:]]))
    options = {"out": tmp_path / "model", "predictions": tmp_path / "p.out", "chunk_rows": 100, "resume": True}
    with pytest.raises(sr.StreamregError, match="line 2501"):
        sr.fit(path, "y", **options)
    assert sr.load(tmp_path / "model").rows["read"] == 2400
    assert not (tmp_path / "p.out").exists()
    write("".join(lines))
    assert_same(run := sr.fit(path, "y", **options), sr.fit(FRAME, "y"))
    assert lines_in(tmp_path / "p.out") == run.rows["used"] + 1


def test_the_daily_update_learns_only_what_is_new(tmp_path):
    (folder := tmp_path / "days").mkdir()
    options = {"out": tmp_path / "model", "resume": True}
    FRAME[:1000].to_csv(folder / "1.csv", index=False)
    sr.fit(folder / "1.csv", "y", **options)
    FRAME[1000:1500].to_csv(folder / "1.csv", index=False, header=False, mode="a")
    FRAME[1500:2000].to_parquet(folder / "2.parquet")
    sr.fit(folder, "y", **options)
    shutil.copytree(folder, tmp_path / "moved")
    shutil.rmtree(folder)
    FRAME[2000:].to_csv(tmp_path / "moved" / "3.csv.gz", index=False)
    assert_same(sr.fit(tmp_path / "moved", "y", **options), sr.fit(FRAME, "y"))


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_a_rewritten_source_or_other_settings_are_refused(tmp_path, name):
    def save(frame):
        frame.to_csv(tmp_path / name, index=False) if "csv" in name else frame.to_parquet(tmp_path / name)

    save(FRAME)
    sr.fit(tmp_path / name, "y", out=tmp_path / "model")
    with pytest.raises(sr.StreamregError, match="--l2"):
        sr.fit(tmp_path / name, "y", out=tmp_path / "model", resume=True, l2=0.1)
    save(FRAME.assign(kind=FRAME["kind"].mask(FRAME.index == 1500, "z")))
    with pytest.raises(sr.StreamregError, match=f"{name} was rewritten"):
        sr.fit(tmp_path / name, "y", out=tmp_path / "model", resume=True)
    assert_same(sr.load(tmp_path / "model"), sr.fit(FRAME, "y"))


def test_a_grown_table_and_a_packed_file_are_not_learned_twice(tmp_path):
    options = {"out": tmp_path / "model", "resume": True}
    FRAME[:900].to_csv(tmp_path / "d.csv", index=False)
    sr.fit(tmp_path / "d.csv", "y", **options)
    (tmp_path / "d.csv").unlink()
    FRAME[:900].to_csv(tmp_path / "d.csv.gz", index=False)
    for source in tmp_path / "d.csv.gz", FRAME[900:2000], FRAME[900:]:
        run = sr.fit(source, "y", **options)
    assert_same(run, sr.fit(FRAME, "y"))


def test_two_runs_cannot_write_one_model(tmp_path):
    with atomic.lock(tmp_path / "model"), pytest.raises(sr.StreamregError, match="another run is writing"):
        sr.fit(FRAME, "y", out=tmp_path / "model")


def test_a_full_disk_leaves_the_last_good_checkpoint(tmp_path):
    FRAME.to_parquet(source := tmp_path / "data.parquet")
    sr.fit(FRAME[:100], "y", out=(out := tmp_path / "model"))
    sr.fit(source, "y")  # all kernels are cached before the limit applies
    before = out.read_bytes()
    done = subprocess.run(
        [*COMMAND, "fit", source, "--target", "y", "--out", out, "--resume"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, out.read_bytes()) == (2, before)
    assert "cannot write" in done.stderr
    assert np.isfinite(sr.load(out).predict(FRAME)).all()
