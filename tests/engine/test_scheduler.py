"""Reading as Dask tasks: every kind of scheduler, Dask's diagnostics, and how often a Dask frame is computed."""

import functools
import io
import itertools
import multiprocessing.pool
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import dask
import dask.dataframe as dd
import dask.threaded
import numpy as np
import pytest
from dask.callbacks import Callback
from dask.diagnostics import CacheProfiler, Profiler, ProgressBar, ResourceProfiler
from dask.utils import key_split
from distributed import Client, get_task_stream
from support import assert_same, table

import streamreg as sr
from streamreg.core.errors import StreamregError
from streamreg.engine.scheduler import Scheduler
from streamreg.sources.base import Reading, Request
from streamreg.sources.opening import open_source
from streamreg.sources.position import Position
from streamreg.sources.tables import dask_partitions

FRAME = table(3000)
PARTITIONS = 32
NUMBERS = table(PARTITIONS * 1000, gaps=False)[["a", "y"]]


def get_function(graph, keys):
    return dask.threaded.get(graph, keys)


@contextmanager
def configured(kind):
    if kind == "executor":
        with ThreadPoolExecutor(2, "users") as executor, dask.config.set(scheduler=executor):
            yield
    elif kind == "pool":
        with multiprocessing.pool.ThreadPool(2) as pool, dask.config.set(pool=pool):
            yield
    else:
        with dask.config.set(scheduler=get_function if kind == "get" else kind, num_workers=2):
            yield


@pytest.fixture(params=["sync", "threads", "executor", "pool", "get"])
def local(request):
    with configured(request.param):
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scheduler")
    FRAME[:2000].to_parquet(folder / "1.parquet", row_group_size=100)
    FRAME[2000:].to_csv(folder / "2.csv", index=False)
    return folder


def results(task, count=6):
    with Scheduler(None) as scheduler:
        return [result for _, result in scheduler.ordered(task, ((k, ()) for k in range(count)))]


@pytest.mark.parametrize("kind", ["sync", "threads", "processes", "executor", "pool", "get"])
def test_every_scheduler_gives_the_same_answer_and_calls_callbacks(kind, folder):
    fitted, solved = sr.fit(FRAME, "y"), sr.solve(FRAME, "y")
    begun, ended, finishes = [], [], []
    callback = Callback(
        pretask=lambda key, *_: begun.append(key),
        posttask=lambda key, *_: ended.append(key),
        finish=lambda graph, state, failed: finishes.append(failed),
    )
    with configured(kind), callback:
        assert_same(sr.fit(folder, "y", chunk_rows=500), fitted)
        assert_same(sr.solve(folder, "y"), solved)
        predictions = solved.predict(folder)
        assert len(Callback.active) == 1
    assert predictions == pytest.approx(solved.predict(FRAME))
    assert sorted(begun) == sorted(set(ended))
    names = set(map(key_split, begun))
    assert len(names) >= 2 and all(name.startswith("streamreg-") for name in names)
    assert finishes == [False] * 3


def test_tasks_run_where_the_scheduler_says():
    with configured("sync"):
        assert set(results(threading.get_ident)) == {threading.get_ident()}
    with configured("executor"):
        assert all(name.startswith("users") for name in results(lambda: threading.current_thread().name))
    with configured("processes"):
        assert os.getpid() not in results(lambda: os.getpid())
    with dask.config.set(num_workers=1):
        assert len(set(results(threading.get_ident)) - {threading.get_ident()}) == 1
    with ThreadPoolExecutor(1) as pool, dask.config.set(pool=pool):
        assert set(results(threading.get_ident)) == {pool.submit(threading.get_ident).result()}


def test_a_get_function_is_given_every_task():
    seen = []

    def get(graph, keys, **options):
        seen.extend(keys)
        return dask.get(graph, keys, **options)

    with dask.config.set(scheduler=get):
        assert results(int, 10) == [0] * 10
    assert len(set(seen)) == 10


@pytest.mark.parametrize("name, message", [("thread", "no scheduler named"), ("distributed", "no client is active")])
def test_a_scheduler_that_is_not_there(name, message):
    with dask.config.set(scheduler=name), pytest.raises(StreamregError, match=message):
        sr.solve(FRAME, "y")


def test_order_and_look_ahead_on_an_endless_stream(local):
    planned = []

    def calls():
        for k in itertools.count():
            planned.append(k)
            yield k, (-k,)

    with Scheduler(None) as scheduler, closing(scheduler.ordered(abs, calls())) as stream:
        for k, item in enumerate(itertools.islice(stream, 50)):
            assert item == (k, k)
            assert len(planned) <= k + 3
    assert results(int, 2) == [0, 0]  # a user's pool is still usable


def test_a_lone_record_is_answered_before_the_feed_goes_on(local):
    with Scheduler(None) as scheduler:
        stream = list(scheduler.ordered(abs, [None, ("a", (-1,)), None, None, ("b", (-2,))]))
    assert stream[:3] == [None, ("a", 1), None]
    assert stream[-1] == ("b", 2)


def test_failures_come_after_the_results_before_them(local):
    def failing_planner():
        yield from ((k, (1,)) for k in range(2))
        raise ZeroDivisionError

    for calls in failing_planner(), enumerate([(1,), (1,), (0,), (1,)]):
        tags = []
        with pytest.raises(ZeroDivisionError), Scheduler(None) as scheduler:
            for tag, _ in scheduler.ordered(lambda x: 1 / x, calls):
                tags.append(tag)
        assert tags == [0, 1]


def test_diagnostics_see_one_computation(local, folder):
    out = io.StringIO()
    with Profiler() as profiler, CacheProfiler() as cache, ProgressBar(out=out):
        sr.fit(folder, "y", chunk_rows=100)
    assert len(profiler.results) == len(cache.results) >= 30
    assert out.getvalue().count("\n") == 1
    assert "100% Completed" in out.getvalue()


def test_the_resource_profiler_samples_a_run(folder):
    with ResourceProfiler(dt=0.01) as profiler:
        sr.fit(folder, "y", chunk_rows=10)
    assert profiler.results


def test_a_profiler_keeps_no_data():
    arrays = []

    def calls():
        for k in range(20):
            array = np.zeros(10)
            arrays.append(weakref.ref(array))
            yield k, (array,)

    with Profiler() as profiler, Scheduler(None) as scheduler:
        assert len(list(scheduler.ordered(len, calls()))) == 20
    assert len(profiler.results) == 20
    assert not any(array() is not None for array in arrays)


def test_a_callback_can_stop_a_run(local, folder):
    finishes = []
    callback = Callback(pretask=lambda *_: 1 / 0, finish=lambda graph, state, failed: finishes.append(failed))
    with callback, pytest.raises(ZeroDivisionError):
        sr.solve(folder, "y")
    assert finishes == [True]


def test_files_need_neither_distributed_nor_dask_dataframe(folder):
    script = (
        "import sys, dask, streamreg\n"
        "with dask.config.set(scheduler='threads'): streamreg.solve(sys.argv[1], 'y')\n"
        "print({'distributed', 'dask.dataframe'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, folder], text=True).strip() == "set()"


def test_an_active_client_runs_the_tasks_unless_a_setting_overrides_it(cluster, folder):
    with Client(cluster):
        with get_task_stream() as stream:
            sr.solve(folder, "y")
        with configured("sync"):
            assert set(results(os.getpid)) == {os.getpid()}
    assert any(key_split(task["key"]).startswith("streamreg-") for task in stream.data)


class Loads:
    """A Dask frame that counts its loads in a file, so that those of other processes count too."""

    def __init__(self, folder):
        log = self.log = folder / "loads"
        log.touch()

        def load(part):
            with log.open("a") as file:
                file.write(".")
            return part

        parts = [NUMBERS[1000 * k : 1000 * (k + 1)] for k in range(PARTITIONS)]
        self.frame = dd.from_map(lambda part: part(), [functools.partial(load, p) for p in parts], meta=NUMBERS[:0])

    @property
    def count(self):
        return self.log.stat().st_size


def centred(frame):
    return frame.assign(a=frame.a - frame.a.mean())


def lagged(frame):
    return frame.assign(before=frame.a.shift(1))


@pytest.fixture(params=["threads", "client", "address"])
def options(request):
    if request.param == "threads":
        yield {}
    elif request.param == "address":
        yield {"scheduler": request.getfixturevalue("cluster").scheduler_address}
    else:
        with Client(request.getfixturevalue("cluster")):
            yield {}


# No other partition needs the last one of a lagged frame, so each pass may load that one.
@pytest.mark.parametrize("change, most", [(centred, PARTITIONS), (lagged, PARTITIONS + 1)])
def test_shared_work_is_done_once_for_all_passes(change, most, options, tmp_path):
    loads = Loads(tmp_path)
    run = sr.solve(change(loads.frame), "y", l2="cv", **options)
    assert PARTITIONS <= loads.count <= most
    assert_same(run, sr.solve(change(NUMBERS), "y", l2="cv"))


def test_a_shuffle_is_done_once_for_all_passes(options, tmp_path):
    loads = Loads(tmp_path)
    run = sr.solve(loads.frame.shuffle("a"), "y", model="huber", **options)
    assert loads.count == PARTITIONS
    assert run.reference.coef == pytest.approx(sr.solve(NUMBERS, "y", model="huber").reference.coef)


def test_a_shuffle_outlives_the_processes_that_made_it():
    with configured("processes"):
        run = sr.solve(dd.from_pandas(NUMBERS, npartitions=4).shuffle("a"), "y")
    assert run.reference.coef == pytest.approx(sr.solve(NUMBERS, "y").reference.coef)


def test_a_partition_wise_frame_is_loaded_once_in_a_pass(options, tmp_path):
    loads = Loads(tmp_path)
    run = sr.fit(loads.frame, "y", features=["a"], **options)
    assert loads.count == PARTITIONS
    assert_same(run, sr.fit(NUMBERS, "y", features=["a"]))


def test_a_partition_wise_frame_is_loaded_on_demand_and_resumes_by_partition(tmp_path):
    loads, request = Loads(tmp_path), Request(("y",))
    key = f"dask:{loads.frame._name}"
    with closing(open_source(loads.frame, Reading())) as source:
        pieces = list(source.pieces(request, Position({key: {"offset": 30}})))
        assert [piece.marks for piece in pieces] == [{key: {"offset": 31}}, {key: {"offset": 32}}]
        assert loads.count == 0
        assert pieces[1].read(request).columns["y"].to_pylist() == NUMBERS.y[-1000:].tolist()
        assert loads.count == 1


@pytest.mark.parametrize("kind", ["sync", "processes"])
def test_large_shared_results_wait_on_disk_until_the_run_ends(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_partitions, "_SHARED_BYTES", 1000 * PARTITIONS)
    loads, spill, files = Loads(tmp_path), tmp_path / "spill", []
    spill.mkdir()
    watch = Callback(finish=lambda *_: files.append(len(list(spill.glob("*/*")))))
    with configured(kind), dask.config.set(temporary_directory=str(spill)), watch:
        run = sr.fit(centred(loads.frame), "y")
    assert loads.count == PARTITIONS
    assert max(files) >= PARTITIONS
    assert not list(spill.iterdir())
    assert_same(run, sr.fit(centred(NUMBERS), "y"))
