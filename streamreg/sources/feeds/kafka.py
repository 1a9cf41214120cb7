"""A Kafka topic of JSON values. The offsets in the checkpoint are the truth; none are committed to Kafka."""

import logging
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamreg.core.errors import StreamregError, first_line, need
from streamreg.sources.base import OneShot, Piece, Reading, Request
from streamreg.sources.files.file import redacted
from streamreg.sources.inbox import QUIET
from streamreg.sources.jsonl import JsonPiece
from streamreg.sources.position import Position
from streamreg.sources.records import CHUNK_RECORDS

# In seconds.
_DISCOVERY_PERIOD = 5.0  # between looks for new partitions
_FIRST_DISCOVERY_TIMEOUT = 1.0
_DISCOVERY_TIMEOUT = 0.05  # records wait meanwhile
_TOPIC_TIMEOUT = 15.0
_WATERMARK_TIMEOUT = 5

_URL = re.compile(r"kafka://(?P<servers>[^/@]+)/(?P<topic>[\w.-]+)")
_SILENT = logging.Logger("streamreg.kafka", logging.CRITICAL + 1)  # librdkafka's logs may quote its settings
_DEFAULT_SETTINGS: dict[str, object] = {
    "group.id": "streamreg",
    "fetch.wait.max.ms": 20,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 32768,
    "reconnect.backoff.max.ms": 2000,
}
_FIXED_SETTINGS: dict[str, object] = {"enable.auto.commit": False, "auto.offset.reset": "error"}


@dataclass
class _Place:
    """Names rows by where they are in the topic."""

    name: str
    partitions: list[int]
    offsets: list[int]

    def __call__(self, row: int) -> str:
        return f"{self.name}, partition {self.partitions[row]}, offset {self.offsets[row]}"


class Kafka(OneShot):
    live = endless = True

    def __init__(self, url: str, reading: Reading) -> None:
        super().__init__()
        self.name = redacted(url)
        self.reading = reading
        address = _URL.fullmatch(url)
        if address is None:
            raise StreamregError(f"{self.name} is not of the form kafka://HOST:PORT/TOPIC")
        self.topic = address["topic"]
        self.kafka = need("confluent_kafka", "kafka")
        self.consumer = self._connect(address["servers"])
        self.assigned: list[int] = []
        self.offsets: dict[int, int] = {}  # of the next record, by partition

    def _connect(self, servers: str) -> Any:
        path = self.reading.kafka_config
        users_settings = _read_properties(path) if path else {}
        settings = _DEFAULT_SETTINGS | users_settings | _FIXED_SETTINGS | {"bootstrap.servers": servers}
        try:
            return self.kafka.Consumer(settings, logger=_SILENT)
        except self.kafka.KafkaException as error:
            refused = [key for key in users_settings if key in str(error)]  # the error itself may quote a secret
            raise StreamregError(
                f"Kafka's client refuses the setting {', '.join(refused) or 'list'} in {path}; "
                "see librdkafka's configuration properties"
            ) from None

    def close(self) -> None:
        self.consumer.close()

    def stream(self, request: Request, position: Position) -> Iterator[Piece | None]:
        key = f"kafka:{self.topic}"  # the broker's address may change
        self.offsets = dict(position.marks.get(key, {}).get("offsets", {}))
        started = last_discovery = time.monotonic()
        while True:
            if not self.assigned or time.monotonic() - last_discovery > _DISCOVERY_PERIOD:
                last_discovery = time.monotonic()
                self._discover_partitions()
                topic_is_known = self.assigned or self.offsets  # a resumed run waits for its broker
                if not topic_is_known and last_discovery - started > _TOPIC_TIMEOUT:
                    raise StreamregError(
                        f"{self.name}: no broker answers with that topic; check the address, name and settings"
                    )
            piece = self._consume()
            if piece is not None:
                piece.marks = {key: {"offsets": dict(self.offsets)}}
                piece.lag = self._lag()
            yield piece

    def _discover_partitions(self) -> None:
        timeout = _DISCOVERY_TIMEOUT if self.assigned else _FIRST_DISCOVERY_TIMEOUT
        try:
            topic = self.consumer.list_topics(self.topic, timeout).topics[self.topic]
        except self.kafka.KafkaException:
            return
        if new := sorted(set(topic.partitions) - set(self.assigned)):
            self._assign(new)
            self.assigned += new

    def _assign(self, partitions: list[int]) -> None:
        starts = []
        for partition in partitions:
            offset = self.offsets.get(partition, self.kafka.OFFSET_BEGINNING)
            starts.append(self.kafka.TopicPartition(self.topic, partition, offset))
        self.consumer.incremental_assign(starts)

    def _consume(self) -> Piece | None:
        lines = []
        place = _Place(self.name, [], [])
        expired = 0
        for message in self.consumer.consume(self.reading.chunk_rows or CHUNK_RECORDS, QUIET):
            error = message.error()
            if error is None:
                partition, offset = message.partition(), message.offset()
                place.partitions.append(partition)
                place.offsets.append(offset)
                self.offsets[partition] = offset + 1
                line = (message.value() or b"").replace(b"\n", b" ").strip()
                lines.append(line or b"null")  # a blank line would not be counted as a record
            elif error.code() == self.kafka.KafkaError._AUTO_OFFSET_RESET:
                expired += self._skip_expired(message.partition())
            elif error.fatal() or "AUTH" in error.name():
                raise StreamregError(f"{self.name}: Kafka refuses the client ({error.name()}); check its settings")
        lost = {"expired in Kafka": expired} if expired else {}
        if lines:
            data = b"\n".join(lines)
            return JsonPiece(name=self.name, data=data, size=len(data), first_line=1, place=place, lost=lost)
        return Piece(lost=lost) if lost else None

    def _skip_expired(self, partition: int) -> int:
        """Go on from the earliest record that is left. Returns how many have expired."""
        topic_partition = self.kafka.TopicPartition(self.topic, partition)
        wanted = self.offsets.get(partition)
        try:
            earliest, end = self.consumer.get_watermark_offsets(topic_partition, _WATERMARK_TIMEOUT)
        except self.kafka.KafkaException:  # the broker is away: asking again will bring the same error back
            earliest = end = wanted
        expired = 0
        if wanted is not None:
            if wanted > end:
                raise StreamregError(
                    f"{self.name}, partition {partition} ends at offset {end}, before the checkpoint's {wanted}: "
                    "the topic was rewritten; start afresh with --overwrite"
                )
            expired = max(earliest - wanted, 0)
            self.offsets[partition] = wanted + expired
        self.consumer.incremental_unassign([topic_partition])
        self._assign([partition])
        return expired

    def _lag(self) -> int:
        lag = 0
        for partition, offset in self.offsets.items():
            _, end = self.consumer.get_watermark_offsets(self.kafka.TopicPartition(self.topic, partition), cached=True)
            lag += max(end - offset, 0)
        return lag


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
