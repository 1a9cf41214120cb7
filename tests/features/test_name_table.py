"""The compiled table and the bulk rules for levels, against a dict and the rules for one name at a time."""

import pickle

import numpy as np
import pytest
import xxhash

from streamreg.core import limits
from streamreg.core.block import Layout
from streamreg.core.named import large_strings
from streamreg.features import casing
from streamreg.features.column_levels import ColumnLevels
from streamreg.features.levels import Levels
from streamreg.features.name_table import NameTable, digests


def texts(rng, letters, longest, count):
    return ["".join(rng.choice(list(letters), rng.integers(longest + 1))) for _ in range(count)]


def test_digests_are_xxh3():
    names = texts(np.random.default_rng(0), "abcXYZ019é€", 24, 2000)
    assert digests(large_strings(names)).tolist() == [xxhash.xxh3_64_intdigest(name.encode()) for name in names]


def test_the_table_is_a_dict():
    rng, table, known = np.random.default_rng(1), NameTable(), {}
    for _ in range(8):
        names = list(dict.fromkeys(texts(rng, "ab", 40, 500)))
        assert table.find(large_strings(names)).tolist() == [known.get(name, -1) for name in names]
        new = {name: int(rng.integers(1000)) for name in names if name not in known}
        table.add(large_strings(["cut off", *new])[1:], np.array(list(new.values())))
        known |= new
        table = pickle.loads(pickle.dumps(table)).copy()
    assert dict(zip(table, table.values().tolist(), strict=True)) == known


@pytest.mark.parametrize("case", [casing.WORDS, casing.NEVER])
@pytest.mark.parametrize("limit", [150, 10_000])
def test_names_in_bulk_get_the_slots_of_names_one_at_a_time(case, limit, monkeypatch):
    monkeypatch.setattr(limits, "NAMED_LEVELS", limit)
    rng, layout, other_layout = np.random.default_rng(2), Layout(), Layout()
    bulk, single = ColumnLevels.start(layout, case), Levels.start(other_layout, case)
    for step in range(12):
        names = texts(rng, "abAB01é\x1f" if step % 4 < 2 else "abAB", 5, 100)
        grows = step % 3 < 2
        found = bulk.find(large_strings(names), layout if grows else None, lambda place: False)
        assert found.tolist() == single.find(names, other_layout if grows else None).tolist()
    assert (list(bulk.table), layout) == (list(single.slots), other_layout)
