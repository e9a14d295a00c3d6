"""The file of a saved training run: a zip archive with `run.json`, and the bytes of each state.

`run.json` has the format's name and version, and for each card its seed, its count of calls by entry point, and the
name, shape and dtype of each state. State number j of card i is the member `i/j`, in row-major order.
"""

import json
import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.base.files import FileError, atomic_writer
from ipuflow.session.devices import SEEDS
from ipuflow.target.dtypes import numpy_dtype

VERSION = 1
_FORMAT = "ipuflow saved run"
_HEADER = "run.json"
_LONGEST_HEADER = 64 << 20  # bytes
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, RuntimeError, AttributeError)

StateTypes: TypeAlias = Mapping[str, tuple[tuple[int, ...], str]]  # by name, a shape and a dtype


class CardState(NamedTuple):
    """All that one card's next calls depend on, other than its package, its parameters and their inputs."""

    states: Mapping[str, AnyArray]
    seed: int | None
    calls: Mapping[str, int]  # by entry point. With the seed, they give the next calls' random numbers


def write_run(path: Path, cards: Sequence[CardState]) -> None:
    described = [
        {
            "seed": card.seed,
            "calls": dict(card.calls),
            "states": [[name, array.shape, array.dtype.name] for name, array in card.states.items()],
        }
        for card in cards
    ]
    try:
        with atomic_writer(path) as stream, zipfile.ZipFile(stream, "w") as archive:
            archive.writestr(_HEADER, json.dumps({"format": _FORMAT, "version": VERSION, "cards": described}))
            for number, card in enumerate(cards):
                for place, array in enumerate(card.states.values()):
                    archive.writestr(f"{number}/{place}", array.tobytes())
    except OSError as error:
        raise FileError(
            f"{path}: the run cannot be saved: {error.strerror}; name a file in a folder that exists"
        ) from None


def read_run(path: Path, expected: Sequence[StateTypes]) -> list[CardState]:
    """It must have just the states that are `expected` of each card, which is checked before any is read."""
    try:
        with zipfile.ZipFile(path) as archive:
            with archive.open(_HEADER) as stream:
                header = json.loads(stream.read(_LONGEST_HEADER))
            if header["format"] != _FORMAT:
                raise ValueError("it has another format")
            if header["version"] != VERSION:
                raise FileError(
                    f"{path}: this saved run has version {header['version']!r:.20}; update ipuflow to read it"
                )
            if len(header["cards"]) != len(expected):
                raise FileError(
                    f"{path}: it was saved from {len(header['cards'])} cards, and this session has {len(expected)}; "
                    "load the pipeline with the same cards and replicas"
                )
            for card, types in zip(header["cards"], expected, strict=True):
                _check_types(path, {name: (tuple(shape), dtype) for name, shape, dtype in card["states"]}, types)
            return [_read_card(archive, number, card) for number, card in enumerate(header["cards"])]
    except OSError as error:
        raise FileError(f"{path}: {error.strerror or error}; give a file that session.save has written") from None
    except _DAMAGE as error:
        raise FileError(
            f"{path}: it is damaged, or is no saved run ({error}); give a file that session.save has written"
        ) from None


def _check_types(path: Path, found: StateTypes, expected: StateTypes) -> None:
    def shown(types: StateTypes, name: str) -> str:
        return f"{types[name][1]} of shape {types[name][0]}" if name in types else "missing"

    for name in (*expected, *found):
        if found.get(name) != expected.get(name):
            raise FileError(
                f"{path}: the state {name!r:.200} is {shown(found, name):.200} there, and {shown(expected, name)} "
                "in this session; build the same model and optimiser as when it was saved"
            )


def _read_card(archive: zipfile.ZipFile, number: int, card: dict[str, Any]) -> CardState:
    seed, calls = card["seed"], card["calls"]
    if not all(type(value) is int and value in SEEDS for value in (seed or 0, *calls.values())):
        raise ValueError("its seed or its counts are out of range")
    states = {}
    for place, (name, shape, dtype) in enumerate(card["states"]):
        element = numpy_dtype(dtype)
        with archive.open(f"{number}/{place}") as stream:
            # Asking for one more byte reaches the member's end, where its checksum is tested.
            data = stream.read(math.prod(shape) * element.itemsize + 1)
        states[name] = np.frombuffer(data, element).reshape(shape)
    return CardState(states, seed, calls)
