"""Long columns of few texts, as Arrow's dictionary arrays, and the way between those and NumPy."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ipuflow.base.arrays import Ints, ints

Text: TypeAlias = pa.DictionaryArray


def text_column(values: Iterable[str], rows: Ints | None = None) -> Text:
    """A column of `values`, or of `values[rows]`, in which equal texts have one code."""
    # A file's name may hold surrogates, which UTF-8 cannot.
    column = pa.array([value.encode(errors="replace") for value in values], pa.string()).dictionary_encode()
    return column if rows is None else column.take(rows)


def codes_of(column: pa.DictionaryArray) -> Ints:
    """Each row's place in `values_of(column)`."""
    return ints(column.indices.to_numpy())


def values_of(column: pa.DictionaryArray) -> list[Any]:
    values: list[Any] = column.dictionary.to_pylist()
    return values


def mapped(column: pa.DictionaryArray, function: Callable[[Any], str]) -> Text:
    """Apply a function to each row, with one call for each distinct value."""
    return text_column(map(function, values_of(column)), codes_of(column))


def matching(column: pa.DictionaryArray, test: Callable[[Any], bool]) -> NDArray[np.bool_]:
    return np.array(list(map(test, values_of(column))), dtype=bool)[codes_of(column)]


def is_one_of(column: Text, *values: str) -> NDArray[np.bool_]:
    return matching(column, lambda value: value in values)
