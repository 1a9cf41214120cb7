"""A row as the step takes it: standardised dense values, and a list of sparse terms."""

from typing import NamedTuple

from streamreg.core.jit import helper, inline
from streamreg.core.simd import (
    WIDTH,
    Pointer,
    floats_at,
    fma,
    int32s_at,
    int64s_at,
    load,
    never_inline,
    prefetch,
    put,
    shift,
    transpose4,
)
from streamreg.online import fields as f
from streamreg.online.scaling import add_to_moments, clip_and_flag, standardise

_TYPICAL_EVERY = 17  # rows
_TYPICAL_MEMORY = 1000.0  # of those


class Row(NamedTuple):
    z: Pointer
    norm: float  # ‖z‖²
    is_usual: bool  # whether no value was missing or clipped
    terms: int
    records: Pointer  # the sparse terms' addresses, as int64,
    amounts: Pointer  # and their values
    raw: Pointer  # the dense values
    coming: Pointer  # memory that a later row will need
    offset: float  # a known part of the margin


@helper
def _transpose(addresses: Pointer, width: int, start: int, rows: int, tile: Pointer, pitch: int) -> None:
    """Copy a few rows of the columns into rows of the tile, which stays in cache."""
    never_inline()
    whole_width, whole_rows = width - width % 4, rows - rows % 4
    for j in range(0, whole_width, 4):
        for c in range(4):
            for i in range(0, f.TILE, WIDTH):
                prefetch(floats_at(addresses[j + c]), start + f.TILE + i)
        for i in range(0, whole_rows, 4):
            transpose4(shift(addresses, j), start + i, shift(tile, i * pitch + j), pitch)
    for j in range(0 if whole_rows < rows else whole_width, width):
        column = floats_at(addresses[j])
        for i in range(whole_rows if j < whole_width else 0, rows):
            tile[i * pitch + j] = column[start + i]


@helper
def _follow_typical(head: Pointer, record: Pointer, typical: Pointer) -> None:
    """Start a new level from its column's average, or move that average towards a known level.

    Zero would not do: levels and the intercept can drift far apart, since only their sum is learned.
    """
    never_inline()
    value, average = f.part(record, f.TERM_VALUE, WIDTH), f.part(typical, f.TERM_VALUE, WIDTH)
    if typical[f.SNAPSHOT_IN] != head[f.SNAPSHOT]:
        put(f.part(typical, f.TERM_SNAPSHOT, WIDTH), 0, load(average, 0))
        typical[f.SNAPSHOT_IN] = head[f.SNAPSHOT]
    if record[f.SEEN] == 0:
        put(value, 0, load(average, 0))
        put(f.part(record, f.TERM_SNAPSHOT, WIDTH), 0, load(f.part(typical, f.TERM_SNAPSHOT, WIDTH), 0))
        record[f.SNAPSHOT_IN] = head[f.SNAPSHOT]
    else:
        typical[f.SEEN] += 1
        share = 1 / min(typical[f.SEEN], _TYPICAL_MEMORY)
        put(average, 0, fma(load(value, 0) - load(average, 0), share, load(average, 0)))


@inline
def read_row(call: Pointer, i: int, learning: bool, clips: bool) -> Row:
    head, columns, tile = floats_at(call[f.AT_HEAD]), floats_at(call[f.AT_COLUMNS]), floats_at(call[f.AT_SCRATCH])
    width, padded, rows, stride = call[f.WIDTH_OF], call[f.PADDED], call[f.ROW_COUNT], call[f.STRIDE]
    addresses, record_bytes = int64s_at(call[f.AT_ADDRESSES]), 8 * call[f.RECORD]
    pitch = padded + WIDTH  # so that the tile's rows do not compete for cache sets
    records = int64s_at(call[f.AT_SCRATCH] + 8 * f.TILE * pitch)
    amounts = shift(tile, (f.TILE + 1) * pitch + call[f.MOST_SLOTS])
    if stride == 1 and width > 1:
        if i % f.TILE == 0:
            _transpose(addresses, width, i, min(f.TILE, rows - i), tile, pitch)
        x, ahead = shift(tile, i % f.TILE * pitch), 0
    else:
        x, ahead = floats_at(addresses[0] + 8 * i * stride) if width else tile, max(stride, 256)
    norm, usual = standardise(head, columns, padded, width, x)
    terms = 0
    if not usual:
        norm, terms = clip_and_flag(
            head, columns, padded, width, x, learning, clips, records, amounts, call[f.AT_GAPS], record_bytes
        )
    if learning and head[f.SCALED]:
        add_to_moments(columns, padded)
    for c in range(call[f.SLOT_COLUMNS]):
        slot = int32s_at(call[f.AT_SLOTS])[c * rows + i]
        record = call[f.AT_LEVELS] + slot * record_bytes if 0 <= slot < call[f.LEVEL_COUNT] else 0
        if call[f.TYPICAL_COUNT]:
            typical = call[f.AT_TYPICAL] + c * record_bytes
            is_new = not record or floats_at(record)[f.SEEN] == 0
            if is_new and not learning:
                record = typical
            elif record and learning and (is_new or int(head[f.ROWS]) % _TYPICAL_EVERY == 0):
                _follow_typical(head, floats_at(record), floats_at(typical))
        if record:
            records[terms], amounts[terms] = record, 1.0
            terms += 1
    if call[f.AT_STARTS]:
        starts = int64s_at(call[f.AT_STARTS])
        for entry in range(starts[i], starts[i + 1]):
            slot = int32s_at(call[f.AT_SPARSE_SLOTS])[entry]
            if 0 <= slot < call[f.LEVEL_COUNT]:
                records[terms] = call[f.AT_LEVELS] + slot * record_bytes
                amounts[terms] = floats_at(call[f.AT_VALUES])[entry]
                terms += 1
    offset = floats_at(call[f.AT_OFFSETS])[i] if call[f.AT_OFFSETS] else 0.0
    return Row(shift(columns, f.Z * padded), norm, usual, terms, records, amounts, x, shift(x, ahead), offset)
