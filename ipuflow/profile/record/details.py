"""What our profiles hold beyond ipu-stack's. In a file, each table is a Parquet member of a ZIP archive.

A later release may add tables and columns without a new version: those that are missing read as empty, or as 0.
"""

import io
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ipuflow.base.arrays import Ints
from ipuflow.formats.messages import FormatError, naming
from ipuflow.formats.profile_file import MAX_SAMPLES, MAX_TILES, ProfileFile
from ipuflow.formats.text_columns import Text, codes_of, text_column
from ipuflow.profile.record.tables import Floats, length, make, to_arrow

_Table = TypeVar("_Table")


@dataclass(frozen=True)
class Numbering:
    tile: Ints  # the build's number for each tile of the file


@dataclass(frozen=True)
class Phases:
    """Row i describes the samples whose `phase` is i."""

    entry: Text
    operation: Text
    source: Text
    kind: Text  # compute, exchange, host, loop (all its passes but the first), idle or overall
    cause: Text
    flops: Floats  # of one pass
    peak: Floats  # FLOP for each tile and cycle
    passes: Ints
    body: Ints  # a loop's first phase
    scope: Text


@dataclass(frozen=True)
class LongSamples:
    """Those too long for their stamps to tell."""

    sample: Ints
    cycles: Ints


@dataclass(frozen=True)
class Deliveries:
    phase: Ints
    tensor: Text
    sender: Ints
    receiver: Ints
    bytes: Ints
    fanout: Ints


@dataclass(frozen=True)
class Blocks:
    tile: Ints
    kind: Text
    name: Text
    operation: Text
    source: Text
    address: Ints
    bytes: Ints
    first_phase: Ints
    last_phase: Ints


@dataclass(frozen=True)
class Stages:
    name: Text
    ran: Ints
    cached: Ints
    seconds: Floats


@dataclass(frozen=True)
class Problems:
    message: Text  # why the build was refused


_MEMBERS: dict[type, str] = {
    Numbering: "tiles.parquet",
    Phases: "phases.parquet",
    LongSamples: "long_samples.parquet",
    Deliveries: "deliveries.parquet",
    Blocks: "memory.parquet",
    Stages: "stages.parquet",
    Problems: "problems.parquet",
}
_MAX_ROWS = 2 * MAX_SAMPLES
_MAX_TABLE_BYTES = 2 << 30


class Details:
    """Each table is given, or is made by a function when it is first needed."""

    def __init__(self, tables: Mapping[type, Any]) -> None:
        self._tables = dict(tables)

    def __getitem__(self, cls: type[_Table]) -> _Table:
        found = self._tables.get(cls) or make(cls, 0)
        table: _Table = found() if callable(found) else found
        self._tables[cls] = table
        return table

    def replacing(self, table: object) -> "Details":
        return Details({cls: partial(self.__getitem__, cls) for cls in _MEMBERS} | {type(table): table})

    def __reduce__(self) -> tuple[Callable[..., "Details"], tuple[Any, ...]]:
        return Details, ({cls: self[cls] for cls in _MEMBERS},)


def pack(details: Details) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for cls, member in _MEMBERS.items():
            if length(details[cls]):
                archive.writestr(zipfile.ZipInfo(member), _to_parquet(details[cls]))
    return stream.getvalue()


def unpack(file: ProfileFile, name: str) -> Details:
    """The checksums are checked now, and each table when it is used. `name` is for errors."""
    if not file.extension or not file.extension.tables:
        return Details({})
    with naming(name):
        try:
            with zipfile.ZipFile(io.BytesIO(file.extension.tables)) as archive:
                if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                    raise ValueError("they are compressed twice")
                stored = {cls: archive.read(member) for cls, member in _MEMBERS.items() if member in archive.namelist()}
        except (zipfile.BadZipFile, ValueError, RuntimeError, EOFError, OSError) as error:
            raise FormatError(f"its added tables are damaged ({error})") from None

    def load(cls: type) -> Any:
        with naming(name):
            table = _from_parquet(cls, stored[cls])
            if not _agrees(table, file, details):
                raise FormatError(f"its table {_MEMBERS[cls]} does not agree with the rest")
            return table

    details = Details({cls: partial(load, cls) for cls in stored})
    return details


def _agrees(table: object, file: ProfileFile, details: Details) -> bool:
    def within(column: Ints, low: int, high: int) -> bool:
        return bool(((low <= column) & (column < high)).all())

    match table:
        case Numbering(tile):
            return len(tile) == len(file.tiles) and within(tile, 0, MAX_TILES)
        case Phases():
            return within(file.steps.phase, 0, length(table)) and within(table.body, -1, length(table))
        case LongSamples(sample, cycles):
            return within(sample, 0, len(file)) and within(cycles, 0, 2**50)
        case Deliveries():
            tiles = np.concatenate([table.sender, table.receiver])
            return within(table.phase, 0, length(details[Phases])) and within(tiles, -1, MAX_TILES)
        case Blocks():
            phases = np.concatenate([table.first_phase, table.last_phase])
            return within(table.tile, 0, MAX_TILES) and within(phases, -1, MAX_SAMPLES)
    return True


def _to_parquet(table: object) -> bytes:
    stream = io.BytesIO()
    pq.write_table(to_arrow(table), stream, compression="zstd")
    return stream.getvalue()


def _from_parquet(cls: Any, data: bytes) -> Any:
    def checked(column: pa.ChunkedArray, kind: Any) -> pa.Array:
        if column.null_count:
            raise ValueError("a value is missing")
        if kind is not Text:
            return column.cast(pa.int64() if kind == Ints else pa.float64())
        coded = column.dictionary_encode().unify_dictionaries().combine_chunks()
        return text_column(coded.dictionary.cast(pa.string()).to_pylist(), codes_of(coded))

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        if file.metadata.num_rows > _MAX_ROWS or size > _MAX_TABLE_BYTES:
            raise FormatError(f"one of its tables has over {_MAX_ROWS:,} rows, or over {_MAX_TABLE_BYTES >> 30} GiB")
        known = [field for field in fields(cls) if field.name in file.schema_arrow.names]
        table = file.read([field.name for field in known], use_threads=False)
        return make(cls, len(table), **{field.name: checked(table[field.name], field.type) for field in known})
    except (pa.ArrowException, OSError, ValueError, IndexError) as error:
        raise FormatError(f"one of its added tables is damaged ({error})") from None
