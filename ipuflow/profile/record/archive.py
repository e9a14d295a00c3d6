"""A profile's added tables in its file: a ZIP archive of Parquet files, and of any further cards' profiles."""

import io
import itertools
import zipfile
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ipuflow.base.arrays import Ints
from ipuflow.formats.messages import FormatError, naming
from ipuflow.formats.profile_file import MAX_SAMPLES, MAX_TILES, ProfileFile
from ipuflow.formats.text_columns import Text, codes_of, text_column
from ipuflow.profile.record.details import (
    MEMBERS,
    Blocks,
    CardActivities,
    Deliveries,
    Details,
    LongSamples,
    Numbering,
    Phases,
)
from ipuflow.profile.record.tables import length, make, to_arrow

_CARD = "card{}.capnp"
_MAX_ROWS = 2 * MAX_SAMPLES
_MAX_TABLE_BYTES = 2 << 30


def pack(details: Details, other_cards: Sequence[bytes]) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for cls, member in MEMBERS.items():
            if length(details[cls]):
                archive.writestr(zipfile.ZipInfo(member), _to_parquet(details[cls]))
        for number, profile in enumerate(other_cards, 1):
            archive.writestr(zipfile.ZipInfo(_CARD.format(number)), profile)
    return stream.getvalue()


def unpack(file: ProfileFile, name: str) -> tuple[Details, list[bytes]]:
    """The tables, and the other cards' profiles. `name` is for errors.

    The checksums are checked now, and each table when it is used.
    """
    if not file.extension or not file.extension.tables:
        return Details({}), []
    with naming(name):
        try:
            with zipfile.ZipFile(io.BytesIO(file.extension.tables)) as archive:
                if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                    raise ValueError("they are compressed twice")
                names = set(archive.namelist())
                stored = {cls: archive.read(member) for cls, member in MEMBERS.items() if member in names}
                cards = itertools.takewhile(names.__contains__, map(_CARD.format, itertools.count(1)))
                other_cards = list(map(archive.read, cards))
        except (zipfile.BadZipFile, ValueError, RuntimeError, EOFError, OSError) as error:
            raise FormatError(f"its added tables are damaged ({error})") from None

    def load(cls: type) -> Any:
        with naming(name):
            table = _from_parquet(cls, stored[cls])
            if not _agrees(table, file, details):
                raise FormatError(f"its table {MEMBERS[cls]} does not agree with the rest")
            return table

    details = Details({cls: partial(load, cls) for cls in stored})
    return details, other_cards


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
        case CardActivities():
            times = np.concatenate([table.start, table.seconds])
            return within(table.card, 0, MAX_TILES) and bool(((times >= 0) & np.isfinite(times)).all())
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
