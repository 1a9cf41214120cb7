"""The page, the server and the terminal panel, with real Chromium and Prometheus where they are installed."""

import json
import os
import pty
import shutil
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress

import pytest
from support import ROOT, frame_of, free_port, regression, started, stop, table, wait_for

import streamreg as sr

MARKUP = "<img src=x onerror=alert(1)>"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def fetch(url, **options):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return opener.open(urllib.request.Request(url, **options), timeout=20).read().decode()
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return ""


def rendered(url, folder):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={folder}/profile", url]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


@pytest.fixture(scope="module")
def served():
    port = free_port()
    with started("fit", "-", "--target", "y", "--json", "--serve", port, stdin=subprocess.PIPE) as process:
        assert wait_for(lambda: fetch(f"http://127.0.0.1:{port}/health")) == "ok\n"
        process.stdin.write(table(2000, gaps=False).to_csv(index=False) + "bad\n")
        process.stdin.flush()
        wait_for(lambda: "streamreg_rows_read_total 2001" in fetch(f"http://127.0.0.1:{port}/metrics"))
        yield f"127.0.0.1:{port}"
        assert stop(process)["rows"]["used"] == 2000


def test_the_server_is_read_only_and_local(served):
    text = fetch(f"http://{served}/metrics")
    assert "streamreg_rows_used_total 2000" in text
    assert 'streamreg_rows_skipped_total{reason="wrong number of fields"} 1' in text
    assert fetch(f"http://{served}/", data=b"x") == 501
    assert fetch(f"http://{served}/model") == 404
    assert fetch(f"http://{served}/", headers={"Host": "elsewhere.example"}) == 403


@needs("promtool")
def test_promtool_passes_the_metrics_and_the_rules(served):
    for arguments, text in (
        (["metrics"], fetch(f"http://{served}/metrics")),
        (["rules", ROOT / "docs/alerts.yml"], None),
    ):
        done = subprocess.run(["promtool", "check", *arguments], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@needs("prometheus")
def test_prometheus_scrapes_it(served, write, tmp_path):
    job = {"job_name": "streamreg", "scrape_interval": "1s", "static_configs": [{"targets": [served]}]}
    config, port = write(json.dumps({"scrape_configs": [job]}), "prometheus.yml"), free_port()
    flags = f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/db", f"--web.listen-address=127.0.0.1:{port}"
    with started(*flags, command=["prometheus"]):
        url = f"http://127.0.0.1:{port}/api/v1/query?query=streamreg_rows_used_total"
        wait_for(lambda: '"value"' in str(fetch(url)))
        assert json.loads(fetch(url))["data"]["result"][0]["value"][1] == "2000"


@needs("chromium")
def test_the_live_page_in_a_browser(served, tmp_path):
    wait_for(lambda: "2,000 used" in fetch(f"http://{served}/"))
    page = rendered(f"http://{served}/", tmp_path)
    assert "2,000 used" in page
    assert 'http-equiv="refresh"' in page


@needs("chromium")
def test_the_saved_page_stands_alone_and_keeps_names_as_text(cli, tmp_path):
    X, y = regression(9000)
    y[6000:] *= -1
    frame = frame_of(X, y).rename(columns={"x0": MARKUP}).assign(kind=["</svg><script>", "b"] * 4500)
    sr.fit(frame, "y", out=tmp_path / "m")
    assert cli("show", tmp_path / "m", "--html", tmp_path / "page.html")[0] == 0
    page = rendered((tmp_path / "page.html").as_uri(), tmp_path)
    assert not any(tag in page for tag in ("<img", "<script", "<link", "http://", "https://"))
    assert all(text in page for text in ("&lt;img src=x", "Rolling MSE", "Weights over time", 'class="mark"'))


def test_pages_of_other_kinds_of_run():
    assert "Penalty path" in sr.solve(table(), "y", l1="cv").html()
    assert "Rolling log-loss" in sr.fit(table(classes=True), "y", reference=False)._repr_html_()
    assert "1 used" in sr.fit({"x": [1], "y": [1]}, "y").html()


def test_a_terminal_gets_a_panel_with_a_sparkline():
    ours, theirs = pty.openpty()
    options = {"stdin": subprocess.PIPE, "stderr": theirs, "env": os.environ | {"TERM": "xterm", "COLUMNS": "100"}}
    with started("fit", "-", "--target", "y", "--json", **options) as process:
        os.close(theirs)
        process.stdin.write(table(900).to_csv(index=False))
        process.stdin.flush()
        screen = b""
        with suppress(OSError):
            while "█".encode() not in screen:
                screen += os.read(ours, 1 << 16)
    os.close(ours)
    assert b"rolling MSE" in screen
    assert b"rows/s" in screen
