"""HTTP and S3, against a server on 127.0.0.1 that the test starts."""

import gzip
import io
import pickle
import threading
import traceback
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from streamreg.core.errors import first_line
from streamreg.sources.base import Reading, Request
from streamreg.sources.files.delta import current_version
from streamreg.sources.files.listing import Listing
from streamreg.sources.files.planning import plan_file

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 2)), columns=["x", "y"])
CSV = FRAME.to_csv(index=False).encode()
SIGNATURE = "?X-Amz-Signature=SECRET"


def zipped(data):
    target = io.BytesIO()
    with zipfile.ZipFile(target, "w") as archive:
        archive.writestr("a.csv", data)
    return target.getvalue()


FILES = {"a.csv": CSV, "a.csv.gz": gzip.compress(CSV), "a.zip": zipped(CSV), "a.parquet": FRAME.to_parquet()}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        body = self.answer()
        is_cut = self.server.mode == "cut" and len(body) > 1
        self.wfile.write(body[: len(body) // 2] if is_cut else body)

    def answer(self):
        mode = self.server.mode
        body = FILES.get(self.path.partition("?")[0].rpartition("/")[2], b"")
        status = self.server.statuses.get(self.command, 200 if body else 404)
        headers = {"ETag": f'"{self.server.version}"'}
        if status != 200:
            body = b""
        elif "Range" in self.headers and mode not in ("no ranges", "no size"):
            start, end = self.headers["Range"].removeprefix("bytes=").split("-")
            first, last = int(start), int(end or len(body))
            headers["Content-Range"] = f"bytes {first}-{min(last, len(body) - 1)}/{len(body)}"
            status, body = 206, body[first : last + 1]
        if mode != "no size":
            headers["Content-Length"] = len(body)
        if mode == "changing" and self.command == "GET":
            self.server.version += 1
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        return body


@pytest.fixture
def server():
    pytest.importorskip("aiohttp")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.mode, server.statuses, server.version = "plain", {}, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def s3(server, monkeypatch):
    pytest.importorskip("s3fs")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    once = {"retries": {"max_attempts": 0}}
    options = {"endpoint_url": server.url, "key": "dummy", "secret": "dummy", "config_kwargs": once}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    return server


def assert_refused(url, cause):
    with pytest.raises(sr.StreamregError, match=cause) as caught:
        sr.solve(url, "y")
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("mode", ["plain", "no ranges", "no size"])
def test_any_server_gives_the_same_fit(server, mode, name):
    server.mode = mode
    run = sr.solve(f"{server.url}/{name}{SIGNATURE}", "y")
    assert run.rows["read"] == len(FRAME)
    assert run.reference.coef == pytest.approx(sr.solve(FRAME, "y").reference.coef)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_worker_gets_the_rows_of_a_server_without_ranges(server, name):
    server.mode = "no ranges"
    request = Request(("x",), remote=True)
    pieces = plan_file(Listing(f"{server.url}/{name}").files()[0], request, Reading(), None)
    batches = [pickle.loads(pickle.dumps(piece)).read(request) for piece in pieces]
    assert sum(batch.rows for batch in batches if batch) == len(FRAME)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("status", [403, 404, 500])
@pytest.mark.parametrize("methods", [["GET"], ["GET", "HEAD"]])
def test_a_status_is_named(server, name, status, methods):
    server.statuses = dict.fromkeys(methods, status)
    assert_refused(f"{server.url}/{name}{SIGNATURE}", f"{name}: the server answered {status}")


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("mode", "cause"), [("cut", "cannot read"), ("changing", "was replaced")])
def test_a_broken_download_is_no_fit(server, name, mode, cause):
    server.mode = mode
    assert_refused(f"{server.url}/{name}{SIGNATURE}", cause)


def test_a_server_that_is_down(server):
    server.shutdown()
    server.server_close()
    assert_refused(f"{server.url}/a.csv{SIGNATURE}", "cannot read http:.*[Cc]onnect ")


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_s3(s3, name):
    assert sr.solve(f"s3://bucket/{name}", "y").rows["read"] == len(FRAME)
    s3.statuses = {"GET": 403}
    assert_refused(f"s3://bucket/{name}", "cannot read s3://bucket")
    s3.shutdown()
    s3.server_close()
    assert_refused(f"s3://bucket/{name}", "cannot read s3://bucket.*connect")


def test_a_library_message_loses_its_secrets():
    error = OSError("403, url='https://me:SECRET@host/a.csv?sig=SECRET&b=1'")
    assert first_line(error) == "403, url='https://host/a.csv'"


def test_a_delta_log_is_asked_of_the_store_that_has_the_files(s3, monkeypatch):
    def refuse(url, storage_options):
        raise OSError(f"{url} at {storage_options['aws_endpoint_url']}")

    monkeypatch.setattr(pytest.importorskip("deltalake"), "DeltaTable", refuse)
    with pytest.raises(sr.StreamregError, match=f"Delta table t: s3://bucket/t at {s3.url}"):
        current_version(fsspec.filesystem("s3"), "bucket/t", "t")
