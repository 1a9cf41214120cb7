"""A real cluster of worker processes on 127.0.0.1."""

import os
import signal

import dask.dataframe as dd
import pytest
from distributed import Client
from support import assert_same, table

import streamreg as sr
from streamreg.engine.parallel import summing

FRAME = table(40_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    FRAME[:30_000].to_parquet(folder / "1.parquet", row_group_size=100)
    FRAME[30_000:].to_csv(folder / "2.csv", index=False)
    return folder


def test_fit_solve_and_predict_by_address(cluster, folder):
    options = {"scheduler": cluster.scheduler_address}
    assert_same(run := sr.fit(folder, "y", **options), sr.fit(FRAME, "y"))
    assert_same(sr.solve(folder, "y", model="huber", **options), sr.solve(FRAME, "y", model="huber"))
    assert run.predict(folder, **options) == pytest.approx(run.predict(FRAME))


def test_an_active_client_with_a_persisted_frame(cluster):
    expected = sr.solve(FRAME, "y", l2="cv")
    with Client(cluster):
        assert_same(sr.solve(dd.from_pandas(FRAME, npartitions=3).persist(), "y", l2="cv"), expected)


def test_killing_a_worker_does_not_change_the_answer(cluster, folder, monkeypatch):
    expected, join = sr.solve(FRAME, "y"), summing.Sums.join
    with Client(cluster) as client:
        victims = list(client.run(os.getpid).values())[:1]

        def join_and_kill(self, other):
            if victims:
                os.kill(victims.pop(), signal.SIGKILL)
            join(self, other)

        monkeypatch.setattr(summing.Sums, "join", join_and_kill)
        assert_same(sr.solve(folder, "y", chunk_rows=100), expected, 1e-13)
    assert not victims
