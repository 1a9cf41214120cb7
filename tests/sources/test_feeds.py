"""Standard input, followed files and Kafka, through real processes."""

import json
import shutil
import signal
import subprocess
import sys
import threading
import time

import confluent_kafka
import pytest
from support import COMMAND, assert_same, lines_in, started, stop, table, wait_for

import streamreg as sr

FRAME = table(1200).dropna(subset="y")
CSV = FRAME.to_csv(index=False).splitlines(keepends=True)
JSON = FRAME.to_json(orient="records", lines=True).splitlines(keepends=True)


@pytest.fixture(scope="module")
def expected():
    return sr.fit(FRAME, "y")


@pytest.fixture
def feed(tmp_path):
    """Starts a resumable run on a feed, and waits for predictions."""

    class Feed:
        def start(self, *source):
            outputs = ["--out", tmp_path / "model", "--predictions", tmp_path / "p.out", "--checkpoint-every", "0.05"]
            return started("fit", *source, "--target", "y", "--json", "--resume", *outputs)

        def wait(self, rows):
            wait_for(lambda: lines_in(tmp_path / "p.out") > rows)
            assert lines_in(tmp_path / "p.out") == rows + 1

    return Feed()


def append(path, lines):
    with open(path, "a") as file:
        file.write("".join(lines))


@pytest.mark.parametrize("lines", [CSV, JSON], ids=["csv", "json"])
def test_standard_input_skips_bad_records(lines, expected):
    text = "".join([*lines[:500], '{"broken\n', *lines[500:]])
    done = subprocess.run([*COMMAND, "fit", "-", "--target", "y", "--json"], input=text, capture_output=True, text=True)
    summary = json.loads(done.stdout)
    assert_same(summary, expected)
    assert sum(summary["rows"]["skipped"].values()) == 1
    assert "line 501" in str(summary["skipped_examples"])


@pytest.mark.parametrize("lines", [CSV, JSON], ids=["csv", "json"])
def test_each_lone_record_is_answered_before_the_next_is_sent(lines, tmp_path):
    flags = ["--target", "y", "--predictions", "-", "--out", tmp_path / "model"]
    with started("fit", "-", *flags, stdin=subprocess.PIPE) as process:
        process.stdin.write(lines[0] if lines is CSV else "")
        for k, line in enumerate(lines[lines is CSV :][:60]):
            process.stdin.write(line)
            process.stdin.flush()
            assert k or process.stdout.readline() == "prediction\n"
            float(process.stdout.readline())
        process.terminate()
        assert process.wait(60) == 0
        assert "60 used" in process.stderr.read()
    assert_same(sr.load(tmp_path / "model"), sr.fit(FRAME[:60], "y"))


def test_a_followed_file_through_half_lines_rotation_truncation_and_a_kill(tmp_path, feed, expected):
    path = tmp_path / "live.csv"
    append(path, [*CSV[:101], CSV[101][:9]])
    with feed.start(path, "--follow"):
        feed.wait(100)
        append(path, [CSV[101][9:], *CSV[102:201]])
        path.rename(tmp_path / "live.csv.1")
        append(path, [CSV[0], *CSV[201:401]])
        feed.wait(400)
        path.write_text("".join([CSV[0], *CSV[401:701]]))
        feed.wait(700)
        wait_for(lambda: (tmp_path / "model").exists() and sr.load(tmp_path / "model").rows["used"] > 400)
    append(path, CSV[701:801])
    path.rename(tmp_path / "live.csv.1")  # it rotates while nothing runs
    append(path, [CSV[0], *CSV[801:]])
    with feed.start(path, "--follow") as process:
        feed.wait(len(FRAME))
        assert_same(stop(process), expected)


def test_a_followed_folder_holds_back_half_a_parquet_file(tmp_path, feed, expected):
    (folder := tmp_path / "in").mkdir()
    second = FRAME[300:700].to_parquet()
    with feed.start(folder, "--follow") as process:
        FRAME[:300].to_parquet(folder / "1.parquet")
        (folder / "2.parquet").write_bytes(second[:2000])
        feed.wait(300)
        (folder / "2.parquet").write_bytes(second)
        feed.wait(700)
        append(folder / "3.jsonl", JSON[700:])
        feed.wait(len(FRAME))
        assert_same(stop(process), expected)


def test_copy_and_truncate_without_a_new_header(tmp_path, feed, expected):
    append(path := tmp_path / "live.csv", CSV[:501])
    with feed.start(f"{path}*", "--follow") as process:
        feed.wait(500)
        shutil.copy(path, tmp_path / "live.csv.1")
        time.sleep(0.2)
        path.write_text("".join(CSV[501:]))
        feed.wait(len(FRAME))
        assert_same(stop(process), expected)


def test_a_slow_feed_ends_with_the_types_that_a_file_would_have():
    records = [
        {"x": i % 7 + 0.5, "ticket": f"T{i}", "answer": ["yes", "no", "yes", "maybe"][i % 4], "y": i % 7 + i % 4 / 2}
        for i in range(60)
    ]
    records = [{"x": "err", "y": "oops"}, *records]

    def slowly():
        for record in records:
            yield record
            time.sleep(0.06 if record is records[0] else 0.02)

    run = sr.fit(slowly(), "y")
    assert (run.rows["used"], run.summary()["left_out"]) == (60, {"ticket": "identifier"})
    assert_same(run, sr.fit(records, "y"))


def test_a_banner_before_json_lines(expected):
    with started("fit", "-", "--target", "y", "--json", "--serve", 0, stdin=subprocess.PIPE) as process:
        process.stdin.write("starting up\n")
        process.stdin.flush()
        wait_for(lambda: "serving" in process.stderr.readline())
        time.sleep(0.3)
        assert_same(json.loads(process.communicate("".join(JSON))[0]), expected)


class Broker:
    """librdkafka's mock cluster."""

    def __init__(self):
        self.producer = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self.producer.list_topics(timeout=10).brokers.values()
        self.url = f"kafka://127.0.0.1:{broker.port}/rows"

    def send(self, lines, partitions=1):
        for k, line in enumerate(lines):
            self.producer.produce("rows", line.encode(), partition=k % partitions)
        assert self.producer.flush(30) == 0


def test_a_topic_is_learned_exactly_once_across_a_kill(tmp_path, feed, expected, write):
    broker, settings = Broker(), write("# client\nclient.id=very-secret\n", "client.properties")
    broker.send(JSON[:500])
    with feed.start(broker.url, "--kafka-config", settings):
        feed.wait(500)
        wait_for((tmp_path / "model").exists)
        broker.send(JSON[500:800])
    broker.send(JSON[800:])
    with feed.start(broker.url, "--kafka-config", settings) as process:
        feed.wait(len(FRAME))
        assert_same(stop(process), expected)
    assert b"very-secret" not in (tmp_path / "model").read_bytes()


def test_all_partitions_are_read_and_expired_offsets_reported(tmp_path, feed):
    broker = Broker()
    broker.send([*JSON[:400], "", "not json"], partitions=4)
    with feed.start(broker.url) as process:
        feed.wait(400)
        wait_for(lambda: (tmp_path / "model").exists() and sr.load(tmp_path / "model").rows["read"] == 402)
        assert stop(process)["rows"]["skipped"]["not a record"] == 2
    for _ in range(16):  # past the 5 MiB that the mock keeps
        broker.send([JSON[0][:-2] + " " * 50_000 + "}"] * 10)
    with feed.start(broker.url) as process:
        wait_for(lambda: sr.load(tmp_path / "model").rows["read"] == 562)
        assert 0 < stop(process)["rows"]["skipped"]["expired in Kafka"] < 160


BROKER = """
import sys, confluent_kafka
producer = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
print(*(broker.port for broker in producer.list_topics(timeout=10).brokers.values()), flush=True)
for line in sys.stdin:
    producer.produce("rows", line.encode(), partition=0)
    producer.flush()
"""


def test_a_broker_outage_is_ridden_out(feed, write):
    settings = write("socket.timeout.ms=1100\n", "client.properties")
    with started("-c", BROKER, command=[sys.executable], stdin=subprocess.PIPE, bufsize=1) as broker:
        url = f"kafka://127.0.0.1:{broker.stdout.readline().strip()}/rows"
        broker.stdin.writelines(JSON[:20])
        with feed.start(url, "--kafka-config", settings) as process:
            feed.wait(20)
            broker.send_signal(signal.SIGSTOP)
            time.sleep(4)  # long enough for the client's requests to time out
            broker.send_signal(signal.SIGCONT)
            broker.stdin.writelines(JSON[20:50])
            feed.wait(50)
            assert_same(stop(process), sr.fit(FRAME[:50], "y"))


@pytest.mark.parametrize(
    ("lines", "bad"),
    [
        (CSV, [b'"1,23",1,True,p,1', b"\x81\xff,\x00", b"1,1,maybe,p,1", b"9" * 20_000_000]),
        (JSON, [b"\x81\xff", b'{"a": ' + b"[" * 10**5 + b"]" * 10**5 + b"}", b'{"y": "?!"}', b"{}{}", b'{"a": 1e999}']),
    ],
    ids=["csv", "json"],
)
def test_no_bad_record_stops_a_feed(lines, bad, expected):
    data = "".join(lines[:900]).encode() + b"\n".join([*bad, b""]) + "".join(lines[900:]).encode()
    done = subprocess.run([*COMMAND, "fit", "-", "--target", "y", "--json"], input=data, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert_same(summary := json.loads(done.stdout), expected)
    assert sum(summary["rows"]["skipped"].values()) == len(bad)


def test_a_refused_kafka_setting_is_named_without_its_value(write):
    with pytest.raises(sr.StreamregError, match="security.protocol") as error:
        sr.fit("kafka://127.0.0.1:1/t", "y", kafka_config=write("security.protocol=hunter2", "k.properties"))
    assert "hunter2" not in str(error.value)


def test_an_endless_generator_is_pushed_back_on_and_can_be_left(tmp_path):
    made = [0]

    def records():
        while True:
            made[0] += 1
            yield {"x": made[0] % 7, "y": 2 * (made[0] % 7)}

    reports = sr.watch(records(), "y", out=tmp_path / "model")
    for report in reports:
        assert made[0] - report["row"] < 50_000
        if report["row"] > 100_000:
            break
    reports.close()
    assert sr.load(tmp_path / "model").predict([{"x": 3}]) == pytest.approx(6, abs=1e-6)
    wait_for(lambda: "streamreg-reader" not in [thread.name for thread in threading.enumerate()])
