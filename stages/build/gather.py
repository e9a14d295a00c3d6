"""Batches of tiles to one tuple, for a user who wants to look at them."""

from itertools import chain
from typing import Any

from ipuflow.cache.artifacts import stage
from ipuflow.compiler.backend.frame import Resolved
from ipuflow.compiler.backend.tile_code import TileCode


@stage
def gather(batches: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(chain(*batches))


@stage
def programs(resolved: Resolved) -> tuple[TileCode, ...]:
    return tuple(resolved.listings[tile] for tile in range(len(resolved.listings) - 1))
