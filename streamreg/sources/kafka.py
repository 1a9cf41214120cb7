"""A Kafka topic of JSON values. The offsets in the checkpoint are the truth; none are committed to Kafka."""

import logging
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from streamreg.core.errors import StreamregError, first_line, need
from streamreg.sources.base import OneShot, Piece, Reading, Request
from streamreg.sources.inbox import QUIET
from streamreg.sources.listing import public
from streamreg.sources.position import Position
from streamreg.sources.records import JsonPiece

_LOOK_EVERY = 5.0  # seconds between looks for new partitions
_SILENT = logging.Logger("streamreg.kafka", logging.CRITICAL + 1)  # librdkafka's logs may quote its settings


def _properties(path: Any) -> dict[str, str]:
    try:
        lines = [line.strip() for line in Path(path).read_text("utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        raise StreamregError(f"cannot read {path}: {first_line(error)}") from None
    settings = {}
    for number, line in enumerate(lines, 1):
        if line and line[0] not in "#!":
            key, equals, value = line.partition("=")
            if not equals:
                raise StreamregError(f"{path}, line {number}: write each setting as name=value")
            settings[key.strip()] = value.strip()
    return settings


class _Places(Sequence[str]):
    def __init__(self, name: str, origins: list[tuple[int, int]]) -> None:
        self.name, self.origins = name, origins

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, row: Any) -> Any:
        return "{}, partition {}, offset {}".format(self.name, *self.origins[row])


class Kafka(OneShot):
    live = endless = True

    def __init__(self, url: str, reading: Reading) -> None:
        super().__init__()
        self.name, self.reading = public(url), reading
        parts = re.fullmatch(r"kafka://([^/@]+)/([\w.-]+)", url)
        if parts is None:
            raise StreamregError(f"{self.name} is not of the form kafka://HOST:PORT/TOPIC")
        self.topic, self.kafka = parts[2], need("confluent_kafka", "kafka")
        users = _properties(reading.kafka_config) if reading.kafka_config else {}
        settings = {
            **{"group.id": "streamreg", "fetch.wait.max.ms": 20, "fetch.queue.backoff.ms": 10},
            **{"queued.max.messages.kbytes": 32768, "reconnect.backoff.max.ms": 2000, **users},
            **{"bootstrap.servers": parts[1], "enable.auto.commit": False, "auto.offset.reset": "error"},
        }
        try:
            self.consumer = self.kafka.Consumer(settings, logger=_SILENT)
        except self.kafka.KafkaException as error:
            named = [key for key in users if key in str(error)]
            raise StreamregError(
                f"Kafka's client refuses the setting {', '.join(named) or 'list'} in {reading.kafka_config}; "
                "see librdkafka's configuration properties"
            ) from None

    def close(self) -> None:
        self.consumer.close()

    def _partitions(self, timeout: float) -> list[int]:
        try:
            topic = self.consumer.list_topics(self.topic, timeout).topics[self.topic]
        except self.kafka.KafkaException:
            return []
        return sorted(topic.partitions)

    def stream(self, request: Request, position: Position) -> Iterator[Piece | None]:
        key = f"kafka:{self.topic}"  # the broker's address may change
        offsets: dict[int, int] = dict(position.marks.get(key, {}).get("offsets", {}))
        assigned: list[int] = []
        started = looked = time.monotonic()
        while True:
            if not assigned or time.monotonic() - looked > _LOOK_EVERY:
                looked = time.monotonic()
                if new := [p for p in self._partitions(0.05 if assigned else 1.0) if p not in assigned]:
                    self._assign(new, offsets)
                    assigned += new
                elif not (assigned or offsets) and looked - started > 15:
                    raise StreamregError(
                        f"{self.name}: no broker answers with that topic; check the address, name and settings"
                    )
            values, origins, lost = [], [], 0
            for message in self.consumer.consume(self.reading.chunk_rows or 4096, QUIET):
                if (error := message.error()) is None:
                    origins.append((partition := message.partition(), offset := message.offset()))
                    offsets[partition] = offset + 1
                    values.append((message.value() or b"").replace(b"\n", b" ").strip() or b"null")
                elif error.code() == self.kafka.KafkaError._AUTO_OFFSET_RESET:
                    lost += self._catch_up(message.partition(), offsets)
                elif error.fatal() or "AUTH" in error.name():
                    raise StreamregError(f"{self.name}: Kafka refuses the client ({error.name()}); check its settings")
            if not (values or lost):
                yield None
                continue
            data = b"\n".join(values)
            piece = Piece()
            if values:
                piece = JsonPiece(name=self.name, data=data, line=1, size=len(data), places=_Places(self.name, origins))
            piece.marks, piece.lag = {key: {"offsets": dict(offsets)}}, self._lag(offsets)
            if lost:
                piece.lost = {"expired in Kafka": lost}
            yield piece

    def _assign(self, partitions: list[int], offsets: dict[int, int]) -> None:
        start, make = self.kafka.OFFSET_BEGINNING, self.kafka.TopicPartition
        self.consumer.incremental_assign([make(self.topic, p, offsets.get(p, start)) for p in partitions])

    def _catch_up(self, partition: int, offsets: dict[int, int]) -> int:
        """Go on from the earliest record that is left. Returns how many have expired."""
        place, wanted = self.kafka.TopicPartition(self.topic, partition), offsets.get(partition)
        try:
            low, high = self.consumer.get_watermark_offsets(place, 5)
        except self.kafka.KafkaException:  # the broker is away: asking again will bring the same error back
            low = high = wanted
        if wanted is not None and wanted > high:
            raise StreamregError(
                f"{self.name}, partition {partition} ends at offset {high}, before the checkpoint's {wanted}: "
                "the topic was rewritten; start afresh with --overwrite"
            )
        if wanted is not None:
            offsets[partition] = max(low, wanted)
        self.consumer.incremental_unassign([place])
        self._assign([partition], offsets)
        return 0 if wanted is None else offsets[partition] - wanted

    def _lag(self, offsets: dict[int, int]) -> int:
        ends = {
            p: self.consumer.get_watermark_offsets(self.kafka.TopicPartition(self.topic, p), cached=True)
            for p in offsets
        }
        return sum(max(ends[p][1] - offset, 0) for p, offset in offsets.items())
