"""Checks of the plain arguments that users give to the public calls."""

import operator
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ipuflow.base.errors import Error

ANY_WORD = range(-(2**31), 2**32)  # signed or not


class ArgumentError(Error):
    """An argument is of the wrong kind."""


def whole_number(
    what: str,
    value: Any,
    allowed: range | None = None,
    *,
    least: int | None = None,
    in_hex: bool = False,
    error: Callable[[str], Exception] = ArgumentError,
) -> int:
    """Return `value` as a Python int, which cannot wrap as NumPy's do, or raise `error` with a message about `what`.

    A bool or a float is refused, even if it equals a whole number.
    """
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    shown = hex if in_hex else "{:,}".format
    if number is None or isinstance(value, bool):
        given = f"{value!r:.40}"
    elif (allowed is None or number in allowed) and (least is None or number >= least):
        return number
    else:
        given = shown(number) if number.bit_length() <= 128 else f"one of {number.bit_length():,} bits"

    wanted = f"a multiple of {allowed.step}" if allowed and allowed.step > 1 else "a whole number"
    if allowed:
        wanted += f" from {shown(allowed[0])} to {shown(allowed[-1])}"
    elif least is not None:
        wanted += f" of at least {shown(least)}"
    raise error(f"{what} must be {wanted}, not {given}")


def word(what: str, value: object, error: Callable[[str], Exception] = ArgumentError) -> int:
    """Check a value for a 32-bit register. It may be signed or not, and a bool stands for 0 or 1."""
    if isinstance(value, bool):
        return int(value)
    return whole_number(what, value, ANY_WORD, in_hex=True, error=error)


def by_tile(what: str, value: object, entry_kind: str) -> dict[int, Any]:
    if not isinstance(value, Mapping):
        raise ArgumentError(f"{what} must be a dict, {{tile: {entry_kind}}}, not of type {type(value).__name__}")
    return {whole_number(f"a tile in {what}", tile): entry for tile, entry in value.items()}


def addresses_by_tile(what: str, value: object) -> dict[int, int]:
    addresses = by_tile(what, value, "address")
    return {tile: word(f"the address of tile {tile} in {what}", address) for tile, address in addresses.items()}


def path_of(what: str, value: object, fix: str = "give a str or a Path") -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ArgumentError(f"{what} must be a path, not of type {type(value).__name__}; {fix}")
    return Path(value)
