"""Batches of tiles to one tuple, for a user who wants to look at them."""

from itertools import chain
from typing import Any

from ipuflow.cache.artifacts import stage


@stage
def gather(batches: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(chain(*batches))
