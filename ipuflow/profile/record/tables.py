"""A table is a dataclass that names its columns and their types. Numbers are NumPy's arrays, and texts are Arrow's.

Arrow does the work on whole tables.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from ipuflow.base.arrays import Ints
from ipuflow.formats.text_columns import Text, text_column

if TYPE_CHECKING:
    import pandas as pd

_Table = TypeVar("_Table")

UNKNOWN = -1


def columns(table: Any) -> dict[str, Any]:
    return {field.name: getattr(table, field.name) for field in fields(table)}


def length(table: Any) -> int:
    return len(getattr(table, fields(table)[0].name))


def make(cls: type[_Table], rows: int, **values: Any) -> _Table:
    """A single value fills its column. Columns that are not given are empty text, or 0."""

    def column(name: str, kind: Any) -> Any:
        if kind is not Text:
            numbers = np.asarray(values.get(name, 0), np.int64 if kind == Ints else np.float64)
            return np.broadcast_to(numbers, rows).copy()
        value = values.get(name, "")
        if isinstance(value, str):
            return text_column([value], np.zeros(rows, np.int64))
        return value if isinstance(value, pa.DictionaryArray) else text_column(value)

    table: Any = cls
    return cls(*(column(field.name, field.type) for field in fields(table)))


def from_rows(cls: type[_Table], rows: Sequence[Mapping[str, Any]]) -> _Table:
    """Each row has all the table's columns, and may have more."""
    table: Any = cls
    return make(cls, len(rows), **{field.name: [row[field.name] for row in rows] for field in fields(table)})


def take(table: _Table, rows: Ints) -> _Table:
    return type(table)(*(column.take(rows) for column in columns(table).values()))


def to_arrow(table: Any) -> pa.Table:
    return pa.table(columns(table))


def from_arrow(cls: type[_Table], table: pa.Table) -> _Table:
    """The table's columns must be of the class's types. Any that it lacks are filled as by `make`."""
    arrays = {name: table[name].combine_chunks() for name in table.column_names}
    return make(cls, len(table), **arrays)


def concatenate(cls: type[_Table], parts: Sequence[_Table]) -> _Table:
    return from_arrow(cls, pa.concat_tables(map(to_arrow, parts))) if parts else make(cls, 0)


def records(table: Any) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = to_arrow(table).to_pylist()
    return rows


def of_cards(tables: Sequence[Any]) -> pa.Table:
    """The tables of a run's cards as one, with a column that tells them apart."""
    return pa.concat_tables(
        to_arrow(table).append_column("card", pa.array(np.full(length(table), card)))
        for card, table in enumerate(tables)
    )


def frame(coded: pa.Table) -> "pd.DataFrame":
    """Texts become plain strings, since categories would change what a user's `groupby` gives."""
    plain = [
        (field.name, pa.large_string() if pa.types.is_dictionary(field.type) else field.type) for field in coded.schema
    ]
    result: pd.DataFrame = coded.cast(pa.schema(plain)).to_pandas(use_threads=False)
    return result
