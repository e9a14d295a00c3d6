"""Inputs with known results. tests/data/vectors/README.md says where they come from."""

import hashlib
import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "data" / "vectors"
OUTSIDE = Path(__file__).resolve().parents[3] / "shared" / "vectors"


def load(name):
    return json.loads((FOLDER / name).read_text())


def outside(name):
    """The path of a file that holds other people's data, and so is not kept in this repository."""
    if not (OUTSIDE / name).exists():
        pytest.skip(f"{name} holds other people's data, and is not in ../shared/vectors")
    return OUTSIDE / name


def words(text):
    return [int(word, 16) for word in text.split()]


def pattern(seed, size):
    return hashlib.shake_128(seed.encode()).digest(size)
