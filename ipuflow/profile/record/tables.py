"""A table is a dataclass whose fields are columns: arrays of numbers, or coded text."""

from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import AnyArray, Ints, ints
from ipuflow.formats import coded
from ipuflow.formats.coded import Coded

if TYPE_CHECKING:
    import pandas as pd

Floats: TypeAlias = NDArray[np.float64]
Text: TypeAlias = Coded[str]
_Table = TypeVar("_Table")

UNKNOWN = -1


def columns(table: Any) -> dict[str, Any]:
    return {field.name: getattr(table, field.name) for field in fields(table)}


def length(table: Any) -> int:
    first = next(iter(columns(table).values()))
    return len(first.codes if isinstance(first, Coded) else first)


def make(cls: type[_Table], rows: int, **values: Any) -> _Table:
    """A value that is no column fills one. Columns that are not given are empty text, or 0."""

    def column(name: str, kind: Any) -> Any:
        value = values.get(name, "" if kind == Text else 0)
        if kind != Text:
            return np.broadcast_to(np.asarray(value, np.int64 if kind == Ints else np.float64), rows).copy()
        if isinstance(value, str):
            return Coded((value,), np.zeros(rows, np.int64))
        return value if isinstance(value, Coded) else Coded.of(value)

    table: Any = cls
    return cls(*(column(field.name, field.type) for field in fields(table)))


def take(table: _Table, rows: Ints) -> _Table:
    return type(table)(*(column.take(rows) for column in columns(table).values()))


def concatenate(cls: type[_Table], parts: Sequence[_Table]) -> _Table:
    joined = zip(*(columns(part).values() for part in [make(cls, 0), *parts]), strict=True)
    return cls(*(coded.concatenate(each) if isinstance(each[0], Coded) else np.concatenate(each) for each in joined))


def is_one_of(column: Text, *values: str) -> NDArray[np.bool_]:
    return column.where(values.__contains__)


def where(condition: NDArray[np.bool_], then: Text, otherwise: Text) -> Text:
    codes = np.where(condition, then.codes, otherwise.codes + len(then.values))
    return Coded.of([*then.values, *otherwise.values]).take(ints(codes))


def listed(column: Text | AnyArray) -> list[Any]:
    return [column.values[code] for code in column.codes.tolist()] if isinstance(column, Coded) else column.tolist()


def records(table: Any) -> list[dict[str, Any]]:
    named = columns(table)
    return [dict(zip(named, row, strict=True)) for row in zip(*map(listed, named.values()), strict=True)]


def frame(table: Any) -> "pd.DataFrame":
    import pandas as pd

    def series(column: Text | AnyArray) -> Any:
        return pd.Index(column.values, dtype=str).take(column.codes) if isinstance(column, Coded) else column.copy()

    return pd.DataFrame({name: series(column) for name, column in columns(table).items()}, copy=False)
