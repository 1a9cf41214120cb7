"""What a schema learns from the first values of a column, whenever they come: its kind, levels or classes."""

import copy
import math
from collections import Counter
from collections.abc import Collection, Hashable

import pyarrow as pa

from streamreg.core import limits
from streamreg.core.errors import StreamregError, excerpt
from streamreg.features import casing, cells, keys, kinds
from streamreg.features.factors import (
    Factor,
)
from streamreg.features.kinds import BOOLEAN, CATEGORY, NESTED, NUMBER, TIME, UNKNOWN
from streamreg.features.labels import Labels
from streamreg.features.samples import Sample, code_width, kind_of, numbers_in, sample_of
from streamreg.features.schema import LABEL, Schema, are_shares
from streamreg.features.vocabulary import Vocabulary
from streamreg.sources import packing, spelling
from streamreg.sources.base import Batch


def is_informative(schema: Schema, batch: Batch) -> bool:
    """Whether a batch has the first value of a column, or the first row of a class."""
    known = (
        {*schema.kinds, *schema.left_out, *schema.roles}
        if schema.open and batch.records and not schema.sparse
        else None
    )
    if known is not None and packing.PACKED in batch.columns:
        return True
    for name, column in batch.columns.items():
        is_new = known is not None and name not in known and len(known) < limits.COLUMNS
        lacks_kind = is_new or schema.kinds.get(name) == UNKNOWN
        if lacks_kind and kinds.has_values(column, schema.vocabulary):
            return True
    if schema.labels is None or schema.labels.is_complete:
        return False
    return any(name and schema.labels.index(name) is None for name in schema.classes_in(batch))


def observed(schema: Schema, batch: Batch) -> Schema:
    """A copy that has learned from this batch."""
    learned = copy.deepcopy(schema)
    observe(learned, [batch])
    return learned


def observe(schema: Schema, batches: list[Batch], are_leading: bool = False) -> None:
    """Decide the kind of each column that has its first values in these batches."""
    requested = {*schema.categorical, *schema.roles}
    if schema.open:
        _add_new_columns(schema, batches, are_leading)
    else:
        requested.update(schema.features)
    as_levels = schema.read_as_levels()
    # Vague names come last, when it is known whether any other feature is left.
    for name, declared in sorted(schema.kinds.items(), key=lambda item: kinds.is_vague(item[0])):
        is_declared_category = declared == CATEGORY and name in (*schema.categorical, schema.by)
        if declared != UNKNOWN and not is_declared_category:
            continue
        sample = sample_of(batches, name)
        if sample is None:
            continue
        kind = CATEGORY if is_declared_category else kind_of(schema, name, sample)
        if name == schema.target and isinstance(schema.response, str):
            kind = kind_of(schema, name, sample, may_be_codes=False)
            if kind == NUMBER and schema.has_classes and schema.positive is None and not schema.is_softmax:
                schema.has_classes = not are_shares(numbers_in(schema, batches, name))
            kind = _target_kind(schema, kind)
        elif name not in requested and (reason := _unfit(schema, name, sample, kind)):
            _leave_out(schema, name, reason)
            continue
        kind = _readable_kind(schema, name, kind, sample.values, batches[0].records)
        schema.kinds[name] = kind
        if kind == NUMBER and (sign := cells.first_currency(sample.values)):
            schema.currencies[name] = sign
        has_levels = kind in (CATEGORY, LABEL) or name in as_levels
        if has_levels and (words := kinds.meaningful(sample.values)):
            schema.meaningful.setdefault(name, words)
        if has_levels and (are_leading or declared == UNKNOWN):  # never once its levels have been learned
            _observe_levels(schema, batches, name, sample)
    _observe_classes(schema, batches)


def _unfit(schema: Schema, name: str, sample: Sample, kind: str) -> str | None:
    if name in schema.recurring:
        return None
    if kind == NUMBER and len(schema.recipes) == 1 and kinds.is_vague(name):
        return None
    return kinds.unfit(name, sample.values, kind, schema.vocabulary)


def _observe_levels(schema: Schema, batches: list[Batch], name: str, sample: Sample) -> None:
    names = kinds.distinct_names(sample.values)
    # Classes ignore case even in short names, such as Y and y, so genotypes must be told from those.
    if casing.has_genotypes(names) if name == schema.target else casing.is_meaning(names):
        schema.cased.add(name)
    if width := code_width(batches, name):
        schema.code_widths[name] = width
    columns = [batch.columns[name] for batch in batches if name in batch.columns]
    ordered = [column for column in columns if pa.types.is_dictionary(column.type) and column.type.ordered]
    if ordered:
        fullest = max(ordered, key=lambda column: len(column.dictionary))
        schema.orders[name] = list(filter(None, schema.coded_column(fullest, name).names))


def _add_new_columns(schema: Schema, batches: list[Batch], are_leading: bool) -> None:
    taken = schema.taken
    names = dict.fromkeys(name for batch in batches for name in keys.names_in(batch))
    new = [] if schema.sparse else [name for name in names if name not in taken]
    if new and any(batch.records for batch in batches):
        new = _choose_columns(schema, batches, new, are_leading)
    for name in new:
        if len(schema.kinds) + len(schema.left_out) < limits.COLUMNS:
            schema.recipes.append([Factor("column", name, [name])])
            schema.kinds[name] = CATEGORY if name in schema.categorical else UNKNOWN
    for batch in batches:
        keys.unpack(batch, schema.kinds)


def _choose_columns(schema: Schema, batches: list[Batch], new: list[str], are_leading: bool) -> list[str]:
    """Those of these keys that become columns. If any do not, they and all later ones are sparse terms."""
    columns = len(schema.kinds) + len(schema.left_out)
    chosen = set(schema.categorical).intersection(new)
    rare: Collection[Hashable] = ()
    if are_leading:
        counts, _, rows = keys.census(batches, keys.JUDGED_RECORDS)
        rare = packing.rare_keys(counts, rows)
        chosen.update(name for name in new if name in counts and name not in rare)
        schema.leading_columns = columns + len(chosen)
    room = 0 if rare else (schema.most_columns or schema.leading_columns + limits.RARE_COLUMNS) - columns
    if len(new) <= room:
        return new
    first_rows = keys.census(batches).first_rows
    late = [name for name in new if name not in chosen and name in first_rows]
    late.sort(key=lambda name: (first_rows[name], name))
    room = max(room - len(chosen), 0)
    if len(late) <= room:
        return new
    if schema.most_columns:
        raise StreamregError(
            f"an exact fit takes at most {limits.TERMS:,} terms, and each of the many keys that first come after "
            "the leading records makes two; name the features with -x, or use streamreg fit"
        )
    schema.sparse = True
    chosen.update(late[:room])
    return [name for name in new if name in chosen]


def _leave_out(schema: Schema, name: str, reason: str) -> None:
    schema.left_out[name] = reason
    schema.recipes = [recipe for recipe in schema.recipes if recipe[0].label != name]
    del schema.kinds[name]


def _target_kind(schema: Schema, kind: str) -> str:
    if kind == UNKNOWN:
        return UNKNOWN
    if schema.has_classes is None:
        schema.has_classes = kind in (BOOLEAN, CATEGORY)
    if schema.has_classes:
        return LABEL
    return BOOLEAN if kind == BOOLEAN else NUMBER


def _readable_kind(schema: Schema, name: str, kind: str, values: pa.Array, from_records: bool) -> str:
    """The kind that a column is read as, where its own cannot become a term."""
    if kind == NESTED and from_records:
        return NUMBER  # each such record will be reported
    if kind == NESTED:
        raise StreamregError(f"column {excerpt(name)} holds lists or records; give it as plain columns")
    if kind == TIME and not _has_dates(values, schema.vocabulary):
        return CATEGORY  # times of day
    return kind


def _observe_classes(schema: Schema, batches: list[Batch]) -> None:
    if schema.has_classes and schema.labels is None:
        is_open = schema.takes_any_classes or schema.is_softmax or schema.may_be_softmax
        most = math.inf if schema.takes_any_classes else limits.CLASSES
        schema.labels = Labels(schema.positive, is_open=is_open, is_softmax=schema.is_softmax, most=most)
        schema.kinds[schema.target] = LABEL
    if schema.labels is not None:
        if schema.target in schema.cased:
            schema.labels.keep_case()
        schema.labels.order = schema.orders.get(schema.target, [])
        if schema.labels_decide and len(schema.labels.names) < 2:
            counts = sum(map(schema.label_counts, batches), Counter(schema.labels.names))
            schema.labels.judge(counts, schema.target)
        for batch in batches:
            schema.labels.meet(schema.classes_in(batch), schema.target)


def _has_dates(column: pa.Array, vocabulary: Vocabulary) -> bool:
    if pa.types.is_timestamp(column.type):
        return True
    return bool(spelling.matching(kinds.present(column, vocabulary), cells.DATE).any())
