"""What the text in a Parquet file costs once it is read."""

from collections.abc import Collection

import pyarrow.parquet as pq


def text_bytes_per_row(metadata: pq.FileMetaData, names: Collection[str]) -> int:
    """Of these columns, in the row group where it is most. A value that a dictionary repeats counts once."""
    wanted, schema = set(names), metadata.schema
    columns = [schema.column(index) for index in range(metadata.num_columns)]
    indices = [
        index
        for index, column in enumerate(columns)
        if column.physical_type == "BYTE_ARRAY" and not wanted.isdisjoint([column.path, column.path.partition(".")[0]])
    ]
    most = 0
    for number in range(metadata.num_row_groups if indices else 0):
        group = metadata.row_group(number)
        size = sum(group.column(index).total_uncompressed_size for index in indices)
        most = max(most, size // max(group.num_rows, 1))
    return most
