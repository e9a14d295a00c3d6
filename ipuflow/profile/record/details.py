"""What our profiles hold beyond ipu-stack's, as tables.

A later release may add tables and columns without a new version: those that are missing read as empty, or as 0.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from ipuflow.base.arrays import Floats, Ints
from ipuflow.formats.text_columns import Text
from ipuflow.profile.graph.descriptions import Description
from ipuflow.profile.record.tables import make, records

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
    flops: Floats  # of one pass. In a profile of release 0.1.0, padding counts
    peak: Floats  # FLOP for each tile and cycle
    passes: Ints
    body: Ints  # a loop's first phase
    scope: Text
    padded_flops: Floats
    control: Text  # what sort of loop or branch it is, as charges.py names them


@dataclass(frozen=True)
class Descriptions:
    """A row for each operation, with the fields of `Description`."""

    operation: Text
    kind: Text
    scope: Text
    source: Text
    parts: Text
    shapes: Text
    dtype: Text
    reads: Text
    notes: Text


@dataclass(frozen=True)
class Layers:
    """For each operation in the body of a rolled loop, a row for each layer, in order."""

    phase: Ints  # the loop's
    first: Text  # the operation in the first layer, which the steps are named after
    operation: Text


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
    scope: Text


@dataclass(frozen=True)
class Stages:
    name: Text
    ran: Ints
    cached: Ints
    seconds: Floats


@dataclass(frozen=True)
class CardActivities:
    """In a run on several cards: the fields of `CardActivity`. The first card's profile has them all."""

    call: Ints
    entry: Text
    card: Ints
    replica: Ints
    kind: Text
    tensor: Text
    peer: Ints
    bytes: Ints
    cycles: Ints
    start: Floats
    seconds: Floats


@dataclass(frozen=True)
class Whole:
    cycles: Ints  # in a run on several cards, one row: the longest chain of work through them


@dataclass(frozen=True)
class Problems:
    message: Text  # why the build was refused


MEMBERS: dict[type, str] = {
    Numbering: "tiles.parquet",
    Phases: "phases.parquet",
    Descriptions: "operations.parquet",
    Layers: "layers.parquet",
    LongSamples: "long_samples.parquet",
    Deliveries: "deliveries.parquet",
    Blocks: "memory.parquet",
    Stages: "stages.parquet",
    CardActivities: "activities.parquet",
    Whole: "whole.parquet",
    Problems: "problems.parquet",
}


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
        return Details({cls: partial(self.__getitem__, cls) for cls in MEMBERS} | {type(table): table})

    def __reduce__(self) -> tuple[Callable[..., "Details"], tuple[Any, ...]]:
        return Details, ({cls: self[cls] for cls in MEMBERS},)


def descriptions_in(details: Details) -> dict[str, Description]:
    return {row["operation"]: Description(**row) for row in records(details[Descriptions])}
