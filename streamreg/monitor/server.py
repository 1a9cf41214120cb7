"""`--serve`: Prometheus metrics, a health check and the page. It only reads what the loop publishes."""

import re
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from streamreg.core.errors import StreamregError, first_line, need
from streamreg.monitor import page

_STALLED = 120.0  # seconds without a turn of the loop
_GAUGES = {
    "rolling": ("rolling_loss", "Loss over the window, of predictions made before learning"),
    "progressive": ("progressive_loss", "Loss over all rows, of predictions made before learning"),
    "rolling_auc": ("rolling_auc", "Area under the ROC curve over the window"),
    "rolling_accuracy": ("rolling_accuracy_ratio", "Share of right classes over the window"),
    "reference_loss": ("reference_loss", "In-sample loss of the best fixed weights"),
    "gap": ("reference_gap", "Rolling loss less the reference's loss"),
    "rows_per_second": ("throughput", "Rows read each second, lately"),
    "lag": ("source_lag", "Offsets of a topic, or bytes of a followed file, not yet learned"),
    "held": ("held_rows", "Rows that wait for their labels"),
    "last_row_time": ("last_row_timestamp_seconds", "When a row last came"),
}


class Server:
    def __init__(self, where: int | str) -> None:
        self.client = need("prometheus_client", "serve")
        self.status: dict[str, Any] = {"rows": {"read": 0, "used": 0, "skipped": {}}}
        self.view: page.View | None = None
        self.beat = time.monotonic()
        self.trouble: str | None = None  # why the feed cannot be read
        self.registry = self.client.CollectorRegistry()
        self.registry.register(self)
        self.client.ProcessCollector(registry=self.registry)
        host, _, port = str(where).rpartition(":")
        self.host = host or "127.0.0.1"
        try:
            self.http = ThreadingHTTPServer((self.host, int(port)), _Handler)
        except (OSError, ValueError, OverflowError) as error:
            raise StreamregError(
                f"cannot serve on {where}: {first_line(error)}; give a free PORT or HOST:PORT"
            ) from None
        self.http.owner = self  # type: ignore[attr-defined]
        self.url = f"http://{self.host}:{self.http.server_port}/"

    def __enter__(self) -> Self:
        threading.Thread(target=self.http.serve_forever, args=(0.05,), daemon=True, name="streamreg-server").start()
        return self

    def __exit__(self, *_: object) -> None:
        self.http.shutdown()
        self.http.server_close()

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        status = self.status
        yield CounterMetricFamily("streamreg_rows_read", "Rows read", status["rows"]["read"])
        yield CounterMetricFamily("streamreg_rows_used", "Rows learned", status["rows"]["used"])
        yield CounterMetricFamily("streamreg_drift_alerts", "Times that the loss rose", status.get("alert_count", 0))
        skipped = CounterMetricFamily("streamreg_rows_skipped", "Rows not learned", labels=["reason"])
        for reason, count in status["rows"]["skipped"].items():
            if not reason.startswith("waiting"):  # that count also falls, so it is the gauge held_rows
                skipped.add_metric([reason], count)
        yield skipped
        for key, (name, meaning) in _GAUGES.items():
            if status.get(key) is not None:
                yield GaugeMetricFamily(f"streamreg_{name}", meaning, status[key])
        baselines = GaugeMetricFamily("streamreg_baseline_loss", "Rolling loss of a naive guess", labels=["baseline"])
        for name, figures in status.get("baselines", {}).items():
            if figures["rolling"] is not None and figures.get("metric", status["metric"]) == status["metric"]:
                baselines.add_metric([name], figures["rolling"])
        yield baselines

    def answer(self, path: str, host: str) -> tuple[int, str, bytes]:
        text = "text/plain; charset=utf-8"
        # A web page could point its own name at this machine, and so read a server that is meant to be local.
        if self.host == "127.0.0.1" and not re.fullmatch(r"(localhost|[\d.]*|\[[\da-f:]+\])(:\d+)?", host.lower()):
            return 403, text, b"use 127.0.0.1 or localhost, or serve on another HOST:PORT\n"
        if path == "/metrics":
            return 200, "text/plain; version=0.0.4; charset=utf-8", self.client.generate_latest(self.registry)
        if path in ("/health", "/healthz"):
            if trouble := self.trouble:
                return 503, text, f"{trouble}\n".encode()
            return (200, text, b"ok\n") if time.monotonic() - self.beat < _STALLED else (503, text, b"stalled\n")
        if path == "/":
            return (
                200,
                "text/html; charset=utf-8",
                page.render(self.view, refresh=True).encode(errors="replace"),
            )
        return 404, text, b"there is only /, /metrics and /health\n"


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_GET(self) -> None:
        server: Server = self.server.owner  # type: ignore[attr-defined]
        code, kind, body = server.answer(self.path.partition("?")[0], self.headers.get("Host", ""))
        self.send_response(code)
        headers = {"Content-Type": kind, "Content-Length": len(body), "Cache-Control": "no-store"}
        for name, value in (
            headers | {"Content-Security-Policy": page.POLICY, "X-Content-Type-Options": "nosniff"}
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_: Any) -> None:
        pass
