"""Kafka's clients: their settings, and what their errors mean."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from streamreg.core.errors import StreamregError, first_line, need

_SILENT = logging.Logger("streamreg.kafka", logging.CRITICAL + 1)  # librdkafka's logs may quote its settings
_DEFAULT_SETTINGS: dict[str, object] = {
    "group.id": "streamreg",
    "fetch.wait.max.ms": 20,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 32768,
    "reconnect.backoff.max.ms": 2000,
}
_FIXED_SETTINGS: dict[str, object] = {
    "enable.auto.commit": False,
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
    "allow.auto.create.topics": False,
}
_SURVEY_TIMEOUT = 2.0  # seconds


class Survey(NamedTuple):
    """What the cluster says of a topic."""

    error: Any = None  # why it says nothing
    partitions: frozenset[int] = frozenset()
    topic_id: str | None = None


class Clients:
    """A consumer, and a second client for questions, so that records need not wait for the answers."""

    def __init__(self, servers: str, settings_path: str | Path | None) -> None:
        self.kafka = need("confluent_kafka", "kafka")
        from confluent_kafka.admin import AdminClient

        self.errors: list[Any] = []  # those of connections and logins reach only a callback
        users_settings = _read_properties(settings_path) if settings_path else {}
        settings = _DEFAULT_SETTINGS | users_settings | _FIXED_SETTINGS | {"bootstrap.servers": servers}
        self.group = settings["group.id"]
        try:
            self.consumer = self.kafka.Consumer(settings | {"error_cb": self.errors.append}, logger=_SILENT)
            self.admin = AdminClient(dict(settings), logger=_SILENT)
        except self.kafka.KafkaException as error:
            refused = [key for key in users_settings if key in str(error)]  # the error itself may quote a secret
            raise StreamregError(
                f"Kafka's client refuses the setting {', '.join(refused) or 'list'} in {settings_path}; "
                "see librdkafka's configuration properties"
            ) from None

    def survey(self, topic: str) -> Survey:
        """It blocks, and may be called on another thread than the consumer's."""
        self.admin.poll(0)
        try:
            cluster = self.admin.list_topics(topic, _SURVEY_TIMEOUT)
            found = cluster.topics[topic]
            if found.error is not None:
                return Survey(found.error)
            has_controller = cluster.controller_id in cluster.brokers  # only it describes topics
            return Survey(None, frozenset(found.partitions), self._topic_id(topic) if has_controller else None)
        except self.kafka.KafkaException as error:
            return Survey(error.args[0])

    def _topic_id(self, topic: str) -> str | None:
        asked = self.admin.describe_topics(self.kafka.TopicCollection([topic]), request_timeout=_SURVEY_TIMEOUT)
        try:
            topic_id = asked[topic].result().topic_id
        except self.kafka.KafkaException:
            return None
        is_given = topic_id.get_most_significant_bits() or topic_id.get_least_significant_bits()  # since Kafka 2.8
        return str(topic_id) if is_given else None

    def refusal(self, error: Any) -> str | None:
        """The cause and the remedy, if waiting will not mend this error. Its own text may quote a secret."""
        name, text = error.name(), error.str().lower()
        if name == "GROUP_AUTHORIZATION_FAILED":
            return f"Kafka refuses the group {self.group}; allow Describe and Read on it, or set group.id"
        if "AUTHORIZATION" in name:
            return f"Kafka refuses the client ({name}); allow it Describe and Read on the topic"
        was_cut_off = "transport failure" in text or "timed out" in text
        if "AUTHENTICATION" in name and not was_cut_off:
            return "Kafka's authentication failed; check the user, password and mechanism in --kafka-config"
        if name == "_SSL" and "certificate" in text:
            return "a TLS certificate was refused; check the ssl settings in --kafka-config"
        if error.fatal():
            return f"Kafka refuses the client ({name}); check its settings"
        return None


def _read_properties(path: str | Path) -> dict[str, str]:
    try:
        lines = [line.strip() for line in Path(path).read_text("utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        raise StreamregError(f"cannot read {path}: {first_line(error)}") from None
    settings = {}
    for number, line in enumerate(lines, 1):
        if not line or line.startswith(("#", "!")):
            continue
        key, equals, value = line.partition("=")
        if not equals:
            raise StreamregError(f"{path}, line {number}: write each setting as name=value")
        settings[key.strip()] = value.strip()
    return settings
