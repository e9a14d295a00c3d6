"""Checks of the plain arguments that users give to the public calls."""

import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ipuflow.base.errors import Error

ANY_WORD = range(-(2**31), 2**32)  # signed or not


class ArgumentError(Error):
    """An argument is of the wrong kind."""


def whole_number(what: str, value: object, allowed: range | None = None) -> int:
    """As a Python int, since NumPy's would wrap."""
    if not isinstance(value, numbers.Integral):
        raise ArgumentError(f"{what} must be a whole number, not {value!r:.40}")
    if allowed is not None and int(value) not in allowed:
        raise ArgumentError(f"{what} must be from {allowed[0]:#x} to {allowed[-1]:#x}, not {int(value):#x}")
    return int(value)


def by_tile(what: str, value: object, each: str) -> dict[int, Any]:
    if not isinstance(value, Mapping):
        raise ArgumentError(f"{what} must be a dict, {{tile: {each}}}, not of type {type(value).__name__}")
    return {whole_number(f"a tile in {what}", tile): entry for tile, entry in value.items()}


def addresses_by_tile(what: str, value: object) -> dict[int, int]:
    entries = by_tile(what, value, "address").items()
    return {tile: whole_number(f"the address of tile {tile} in {what}", each, ANY_WORD) for tile, each in entries}


def path_of(what: str, value: object, fix: str = "give a str or a Path") -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ArgumentError(f"{what} must be a path, not of type {type(value).__name__}; {fix}")
    return Path(value)
