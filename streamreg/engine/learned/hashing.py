"""A hash for each row, of the values that the model reads, so that it survives a change of format."""

import numpy as np
import pyarrow as pa
import xxhash

from streamreg.core.jit import kernel
from streamreg.features import cells, kinds
from streamreg.features.schema import Schema
from streamreg.sources.base import Batch, folded
from streamreg.sources.packing import PACKED, Entries

# The low bits are of the target and the others of the features, since new rows may well repeat the features.
TARGET_BITS = np.uint64(16)
_HALF = np.uint64(32)
_SIGN, _INFINITY = np.array([-0.0, np.inf]).view(np.uint64)
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_ZERO = np.uint64(0x5851F42D4C957F2D)  # sets the number 0 apart from a missing value


def row_hashes(batch: Batch, schema: Schema) -> np.ndarray:
    """Model files hold these, so they must not change. A missing value adds nothing, as an absent column does."""
    features = np.zeros(batch.rows, np.uint64)
    target = np.zeros(batch.rows, np.uint64)
    for name, column in batch.columns.items():
        if column.null_count == len(column):
            continue
        if name == PACKED:
            _add_packed(features, Entries.of(column), batch)
            continue
        codes = _codes(column, name, batch, schema)
        codes *= np.uint64(_text_hash(folded(name)) | 1)
        total = target if name == schema.target else features
        total += codes
    feature_bits = _mixed(features) >> TARGET_BITS << TARGET_BITS
    return feature_bits | _mixed(target) >> (np.uint64(64) - TARGET_BITS)


def _add_packed(total: np.ndarray, entries: Entries, batch: Batch) -> None:
    """What the keys would add as columns, unless they have been given those."""
    factors = [0 if name in batch.columns else _text_hash(folded(name)) | 1 for name in entries.names]
    codes = _number_codes(entries.numbers) + _text_codes(entries.texts)  # of the two, one is missing
    np.add.at(total, entries.rows, codes * np.array(factors, np.uint64)[entries.codes])


def _mixed(values: np.ndarray) -> np.ndarray:
    values = (values ^ values >> _HALF) * _MIXER
    return values ^ values >> _HALF


def _codes(column: pa.Array, name: str, batch: Batch, schema: Schema) -> np.ndarray:
    kind = schema.kinds.get(name)
    value_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind == kinds.BOOLEAN:
        return _number_codes(cells.booleans(column, schema.vocabulary)[0])
    if kind == kinds.TIME or pa.types.is_timestamp(value_type) or pa.types.is_date(value_type):
        return _number_codes(cells.times(column, schema.vocabulary)[0])
    if kind == kinds.NUMBER or cells.is_numeric(value_type):
        return _number_codes(cells.numbers(column, batch.decimals.get(name), schema.vocabulary)[0])
    return _text_codes(column)


def _number_codes(values: np.ndarray) -> np.ndarray:
    bits = values.view(np.uint64)
    bits.flags.writeable = False  # as Arrow's are, so that the kernel is compiled once
    return _codes_of_bits(bits)


@kernel
def _codes_of_bits(bits: np.ndarray) -> np.ndarray:
    codes = np.empty(len(bits), np.uint64)
    for i in range(len(bits)):
        code = bits[i] ^ _ZERO
        is_nan = bits[i] & ~_SIGN > _INFINITY
        codes[i] = np.uint64(0) if is_nan else code ^ code >> _HALF
    return codes


def _text_codes(column: pa.Array) -> np.ndarray:
    encoded = cells.as_text(cells.plain(column)).dictionary_encode()
    words = encoded.dictionary.cast(pa.binary()).to_pylist()
    codes = np.array([*map(_word_code, words), 0], np.uint64)  # a null picks the last
    return codes[cells.view(encoded.indices, np.int32, -1)]


def _word_code(word: bytes) -> int:
    """Text that spells a number or a boolean is that value, since another format would hold it so."""
    word = word.strip()
    spelt = {b"": b"nan", b"true": b"1", b"false": b"0"}.get(word.lower(), word)
    try:
        number = float(spelt)
    except ValueError:
        return xxhash.xxh3_64_intdigest(word)
    return int(_number_codes(np.array([number]))[0])


def _text_hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="replace"))
