"""Kafka's mishaps, on librdkafka's mock cluster. What that cannot do is faked on top of it."""

from collections import Counter
from types import SimpleNamespace

import confluent_kafka
import pytest
from confluent_kafka import KafkaError
from support import wait_for

from streamreg import StreamregError
from streamreg.engine.ordered.reporting import Reporter, Watchers
from streamreg.monitor.server import Server
from streamreg.sources.base import Reading, Request
from streamreg.sources.feeds import kafka
from streamreg.sources.feeds.kafka_client import Survey
from streamreg.sources.feeds.status import FeedStatus
from streamreg.sources.position import Position

REQUEST = Request(("x",))


class Topic:
    def __init__(self, values=()):
        self.producer = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self.producer.list_topics(timeout=10).brokers.values()
        self.url = f"kafka://127.0.0.1:{broker.port}/rows"
        self.send(values)

    def send(self, values, partition=0):
        for value in values:
            self.producer.produce(
                "rows", b'{"x": %d}' % value if isinstance(value, int) else value, partition=partition
            )
        assert self.producer.flush(30) == 0


class Run:
    def __init__(self, topic, position=None):
        self.topic, self.source, self.position = topic, kafka.Kafka(topic.url, Reading()), position or Position()
        self.stream = self.source.stream(REQUEST, self.position)
        self.read, self.lost, self.lag, self.status = [], Counter(), None, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.source.close()

    def until(self, condition):
        def step():
            if (piece := next(self.stream)) is not None:
                self.position.advance(piece.marks)
                self.lost.update(piece.lost)
                self.lag = piece.lag
                self.status = piece if isinstance(piece, FeedStatus) else self.status
                if batch := piece.read(REQUEST):
                    self.read += batch.columns["x"].to_pylist()
            return condition()

        wait_for(step, 30)

    def catch_up(self):
        self.until(lambda: len(self.source.caught_up) == 4)


@pytest.fixture(autouse=True)
def quick_surveys(monkeypatch):
    monkeypatch.setattr(kafka, "_SURVEY_PERIOD", 0.05)


def test_framed_values_are_read_and_tombstones_passed_over():
    topic = Topic([1, None, b'\0\0\0\0\n{"x": 2}', b'\0\0\0\0{{"x": 3}', None])
    with Run(topic) as run:
        run.catch_up()
    assert (run.read, run.lost, run.lag) == ([1, 2, 3], {"tombstone": 2}, 0)
    topic.send([4])
    with Run(topic, run.position) as run:
        run.catch_up()
    assert (run.read, run.lost) == ([4], {})


@pytest.mark.parametrize("size", [2, 4, 5, 9])
def test_a_recreated_topic_stops_the_run(size):
    with Run(Topic(range(5))) as run:
        run.catch_up()
    with Run(Topic(range(10, 10 + size)), run.position) as run, pytest.raises(StreamregError, match="recreated"):
        run.until(lambda: run.read)


def test_a_new_topic_id_stops_the_run():
    with Run(Topic([1])) as run:
        run.source.clients.survey = lambda _: Survey(None, frozenset(range(4)), "one")
        run.catch_up()
        run.source.clients.survey = lambda _: Survey(None, frozenset(range(4)), "two")
        with pytest.raises(StreamregError, match="another id"):
            run.until(bool)


def test_records_that_expire_from_a_partition_that_was_empty_are_counted():
    topic = Topic([1])
    with Run(topic) as run:
        run.catch_up()
    for _ in range(16):  # past the 5 MiB that the mock keeps
        topic.send([b'{"x": 1' + b" " * 50_000 + b"}"] * 10, partition=1)
    with Run(topic, run.position) as run:
        run.catch_up()
    assert 0 < run.lost["expired in Kafka"] == 160 - len(run.read)


def test_a_transaction_marker_is_no_lag():
    marker = SimpleNamespace(error=lambda: KafkaError(KafkaError._PARTITION_EOF), partition=lambda: 0, offset=lambda: 2)
    with Run(Topic([1])) as run:
        run.catch_up()
        run.source.ends[0] = 2
        run.source._take_event(marker, Counter())
        run.until(lambda: run.position.marks["kafka:rows"]["offsets"][0] == 2)
    assert run.lag == 0


@pytest.mark.parametrize(
    ("code", "words"),
    [(KafkaError._AUTHENTICATION, "password"), (KafkaError.GROUP_AUTHORIZATION_FAILED, "group streamreg")],
)
def test_a_refusal_stops_the_run(code, words):
    with Run(Topic([1])) as run, pytest.raises(StreamregError, match=words) as error:
        run.source.clients.errors.append(KafkaError(code, "hunter2"))
        run.until(bool)
    assert "hunter2" not in str(error.value)


def test_a_deleted_topic_fails_the_health_check_and_then_stops_the_run(monkeypatch):
    with Run(Topic([1])) as run, Server(0) as server:
        run.catch_up()
        run.source.clients.survey = lambda _: Survey(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART))
        run.until(lambda: run.status)
        learning = SimpleNamespace(state=SimpleNamespace(tally=SimpleNamespace(read=0)))
        reporter = Reporter(learning, Watchers(server=server))
        for status, code in (run.status, 503), (FeedStatus(trouble=None), 200):
            reporter.note(status, 0)
            assert server.answer("/health", "localhost")[0] == code
        monkeypatch.setattr(kafka, "_TOPIC_TIMEOUT", 0)
        with pytest.raises(StreamregError, match="no longer exists"):
            run.until(bool)
