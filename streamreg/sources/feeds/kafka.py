"""A Kafka topic of JSON values. The offsets in the checkpoint are the truth; none are committed to Kafka."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import xxhash

from streamreg.core.errors import StreamregError
from streamreg.sources.base import OneShot, Piece, Reading, Request
from streamreg.sources.feeds.kafka_client import Clients, Survey
from streamreg.sources.feeds.status import FeedStatus
from streamreg.sources.files.file import redacted
from streamreg.sources.inbox import QUIET
from streamreg.sources.jsonl import JsonPiece
from streamreg.sources.position import Position
from streamreg.sources.records import CHUNK_RECORDS

# In seconds.
_SURVEY_PERIOD = 3.0
_RETRY_PERIOD = 0.2  # between surveys, until the topic is found
_TOPIC_TIMEOUT = 15.0  # a broker that has just started may not know its topics yet
_WATERMARK_TIMEOUT = 5

_URL = re.compile(r"kafka://(?P<servers>[^/@]+)/(?P<topic>[\w.-]+)")
_FRAME_BYTES = 5  # Schema Registry puts a zero byte and a schema's id before a value
_UNKNOWN_TOPIC = ("UNKNOWN_TOPIC_OR_PART", "_UNKNOWN_TOPIC")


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
        self.clients = Clients(address["servers"], reading.kafka_config)
        self.kafka, self.consumer = self.clients.kafka, self.clients.consumer
        self.surveyor = ThreadPoolExecutor(1, "streamreg-kafka")
        # The position:
        self.offsets: dict[int, int] = {}  # of the next record, by partition
        self.last: dict[int, tuple[int, str]] = {}  # the offset and digest of each partition's last record
        self.topic_id: str | None = None
        self.has_gaps = False  # whether some offsets hold no record, as with transactions or compaction
        self.has_all_partitions = False  # if so, any other partition is new, and began at 0

        self.ends: dict[int, int] = {}  # of the assigned partitions, when they were assigned
        self.caught_up: set[int] = set()
        self.trouble: str | None = None
        self.unknown_since: float | None = None

    def close(self) -> None:
        self.surveyor.shutdown()
        self.consumer.close()

    def stream(self, request: Request, position: Position) -> Iterator[Piece | None]:
        key = f"kafka:{self.topic}"  # the broker's address may change
        self._restore(position.marks.get(key, {}))
        started = time.monotonic()
        survey: Future[Survey] | None = None
        survey_due, told_offsets, told_lag = started, dict(self.offsets), None
        while True:
            if survey is None and time.monotonic() >= survey_due:
                survey = self.surveyor.submit(self.clients.survey, self.topic)
            elif survey is not None and survey.done():
                yield from self._take_survey(survey.result())
                survey, survey_due = None, time.monotonic() + (_SURVEY_PERIOD if self.ends else _RETRY_PERIOD)
            piece = self._consume()
            if not self.offsets and time.monotonic() - started > _TOPIC_TIMEOUT:  # a resumed run waits for its broker
                raise StreamregError(
                    f"{self.name}: no broker answers with that topic; check the address, name and settings"
                )
            lag = self._lag()
            if piece is None and (self.offsets, lag) != (told_offsets, told_lag):
                piece = Piece()
            if piece is not None:
                piece.marks, piece.lag = {key: self._mark()}, lag
                told_offsets, told_lag = dict(self.offsets), lag
            yield piece

    def _mark(self) -> dict[str, Any]:
        return {
            "offsets": dict(self.offsets),
            "last": [[partition, *record] for partition, record in self.last.items()],
            "topic_id": self.topic_id,
            "has_gaps": self.has_gaps,
            "has_all_partitions": self.has_all_partitions,
        }

    def _restore(self, mark: dict[str, Any]) -> None:
        self.offsets = dict(mark.get("offsets", {}))
        self.last = {partition: (offset, digest) for partition, offset, digest in mark.get("last", [])}
        self.topic_id = mark.get("topic_id")
        self.has_gaps = mark.get("has_gaps", False)
        self.has_all_partitions = mark.get("has_all_partitions", False)

    # The topic and its partitions

    def _take_survey(self, survey: Survey) -> Iterator[Piece]:
        trouble = None
        if survey.error is None:
            self.unknown_since = None
            self._check_identity(survey)
            self._add_partitions(survey.partitions)
        else:
            trouble = self._trouble_with(survey.error)
        if trouble != self.trouble:
            self.trouble = trouble
            yield FeedStatus(trouble=trouble)

    def _trouble_with(self, error: Any) -> str:
        self._stop_if_refused(error)
        if error.name() not in _UNKNOWN_TOPIC:
            self.unknown_since = None
            return f"{self.name}: no broker answers"
        now = time.monotonic()
        if self.unknown_since is None:
            self.unknown_since = now
        if self.offsets and now - self.unknown_since > _TOPIC_TIMEOUT:
            raise StreamregError(f"{self.name}: the topic no longer exists; it was deleted, or this is another cluster")
        return f"{self.name}: the topic does not exist"

    def _stop_if_refused(self, error: Any) -> None:
        if refusal := self.clients.refusal(error):
            raise StreamregError(f"{self.name}: {refusal}")

    def _check_identity(self, survey: Survey) -> None:
        if self.topic_id and survey.topic_id and survey.topic_id != self.topic_id:
            raise self._recreated("it has another id")
        self.topic_id = self.topic_id or survey.topic_id
        gone = self.offsets.keys() - survey.partitions
        if gone and not self.ends:  # later, a broker's view may only be behind
            raise self._recreated(f"it has no partition {min(gone)}")

    def _recreated(self, evidence: str) -> StreamregError:
        return StreamregError(
            f"{self.name} was recreated or rewritten after its records were learned ({evidence}); "
            "start afresh with --overwrite"
        )

    def _add_partitions(self, partitions: frozenset[int]) -> None:
        for partition in sorted(partitions - self.ends.keys()):
            if (watermarks := self._watermarks(partition)) is None:
                return
            earliest, self.ends[partition] = watermarks
            self.offsets.setdefault(partition, 0 if self.has_all_partitions else earliest)
            self._assign([partition])
        self.has_all_partitions = True

    def _watermarks(self, partition: int) -> tuple[int, int] | None:
        """A partition's first and end offsets, unless its broker is away."""
        try:
            return self.consumer.get_watermark_offsets(self._partition(partition), _WATERMARK_TIMEOUT)
        except self.kafka.KafkaException as error:
            self._stop_if_refused(error.args[0])
            return None

    def _partition(self, partition: int, *offset: int) -> Any:
        return self.kafka.TopicPartition(self.topic, partition, *offset)

    def _assign(self, partitions: Iterable[int]) -> None:
        """Each is read from its last record, which shows whether it is still the same log."""
        starts = []
        for partition in partitions:
            start = self.last[partition][0] if partition in self.last else self.offsets[partition]
            starts.append(self._partition(partition, start))
        self.consumer.incremental_assign(starts)

    def _reassign(self, partitions: list[int]) -> None:
        self.consumer.incremental_unassign([self._partition(partition) for partition in partitions])
        self._assign(partitions)

    # The records

    def _consume(self) -> Piece | None:
        messages = self.consumer.consume(self.reading.chunk_rows or CHUNK_RECORDS, QUIET)
        if self._was_cut_off():  # the brokers that come back may have another topic of this name
            self._reassign(list(self.ends))
            return None
        lines, newest, lost = [], {}, Counter[str]()
        place = _Place(self.name, [], [])
        for message in messages:
            if message.error() is not None:
                self._take_event(message, lost)
                continue
            partition, offset = message.partition(), message.offset()
            expected = self.offsets[partition]
            if offset < expected:
                self._check_last(message)
                continue
            if offset > expected:
                self.has_gaps = True
            self.offsets[partition], newest[partition] = offset + 1, message
            self.caught_up.discard(partition)
            value = message.value()
            if value is None:
                lost["tombstone"] += 1
                continue
            place.partitions.append(partition)
            place.offsets.append(offset)
            lines.append(_as_line(value))
        self.last |= {partition: (message.offset(), _digest(message)) for partition, message in newest.items()}
        if lines:
            data = b"\n".join(lines)
            return JsonPiece(name=self.name, data=data, size=len(data), first_line=1, place=place, lost=dict(lost))
        return Piece(lost=dict(lost)) if lost else None

    def _was_cut_off(self) -> bool:
        errors = self.clients.errors[:]
        self.clients.errors.clear()
        for error in errors:
            self._stop_if_refused(error)
        return bool(self.ends) and any(error.name() == "_ALL_BROKERS_DOWN" for error in errors)

    def _check_last(self, message: Any) -> None:
        """A record at an offset that has been passed must be the one that was read there."""
        partition, offset = message.partition(), message.offset()
        if partition in self.last and self.last[partition] != (offset, _digest(message)):
            raise self._recreated(f"partition {partition} has another record at offset {offset}")

    def _take_event(self, message: Any, lost: Counter[str]) -> None:
        error, partition = message.error(), message.partition()
        if error.name() == "_PARTITION_EOF":
            end = message.offset()
            self._check_end(partition, end)
            self.has_gaps |= end > self.offsets[partition]
            self.offsets[partition] = end  # past any transaction markers, which must not count as lag or as expired
            self.caught_up.add(partition)
        elif error.name() == "_AUTO_OFFSET_RESET":
            self._skip_expired(partition, lost)
        else:
            self._stop_if_refused(error)

    def _check_end(self, partition: int, end: int) -> None:
        if end < self.offsets[partition]:
            raise self._recreated(f"partition {partition} ends at offset {end}, before {self.offsets[partition]}")

    def _skip_expired(self, partition: int, lost: Counter[str]) -> None:
        """Go on from the earliest record that is left. If the broker is away, the same error will come again."""
        if (watermarks := self._watermarks(partition)) is not None:
            earliest, end = watermarks
            self._check_end(partition, end)
            if partition in self.last and self.last[partition][0] < earliest:
                del self.last[partition]
            if earliest > self.offsets[partition]:
                reason = "expired in Kafka, at most" if self.has_gaps else "expired in Kafka"
                lost[reason] += earliest - self.offsets[partition]
                self.offsets[partition] = earliest
        self._reassign([partition])

    def _lag(self) -> int | None:
        """In offsets, which are at least as many as the records."""
        if not self.ends:
            return None
        lag = 0
        for partition in self.ends.keys() - self.caught_up:
            _, end = self.consumer.get_watermark_offsets(self._partition(partition), cached=True)
            lag += max(max(end, self.ends[partition]) - self.offsets[partition], 0)
        return lag


def _as_line(value: bytes) -> bytes:
    if value.startswith(b"\0"):
        value = value[_FRAME_BYTES:]
    return value.replace(b"\n", b" ").strip() or b"null"  # a blank line would not be counted as a record


def _digest(message: Any) -> str:
    _, timestamp = message.timestamp()
    return xxhash.xxh3_64_hexdigest(b"%d %b %b" % (timestamp, message.key() or b"", message.value() or b""))
