import dataclasses
import hashlib
import re

import numpy as np
import pytest
import vectors

from ipuflow.formats import FormatError, frames
from ipuflow.formats.package_file import parse_package, write_package

FILES = [each for each in vectors.load("package-expected.json")["files"] if (vectors.FOLDER / each["file"]).exists()]


def plain(value):
    """Both our packages and the vectors' JSON, as nested lists in the order of the fields' names."""
    if dataclasses.is_dataclass(value):
        return {
            re.sub(r"_(\w)", lambda found: found[1].upper(), name): plain(each) for name, each in vars(value).items()
        }
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [plain(each) for each in value]
    if isinstance(value, dict):
        for columns in (("tile", "tileAddress", "fileOffset", "size"), ("page", "pageOffset", "fileOffset", "size")):
            if set(value) == set(columns):
                return [value[name] for name in columns]
        return {name: plain(each) for name, each in value.items()}
    return value.hex() if isinstance(value, bytes) else value


@pytest.mark.parametrize("known", FILES, ids=lambda known: known["file"])
def test_known_packages_are_read_and_survive_being_written(known):
    package = parse_package((vectors.FOLDER / known["file"]).read_bytes())
    for contents in (plain(package), plain(parse_package(write_package(package)))):
        del contents["ipuflow"]
        assert contents == plain(known["contents"])
    images = [(tile.physical_tile, tile.base, hashlib.sha256(tile.flattened()).hexdigest()) for tile in package.tiles]
    assert images == [(each["tile"], each["base"], each["sha256"]) for each in known["tileImages"]]
    for each in known.get("symbolize", []):
        assert package.name_of(each["tile"], each["pc"]) == each["text"]


@pytest.mark.parametrize("case", vectors.load("package-invalid.json")["cases"], ids=lambda case: case["rule"])
def test_invalid_packages_are_refused(case):
    with pytest.raises(FormatError):
        parse_package(bytes.fromhex(case["hex"]))


def test_a_damaged_package_is_read_or_refused(rng):
    original, refused = (vectors.FOLDER / "package-full.ipuexe").read_bytes(), 0
    for _ in range(400):
        data = bytearray(original)
        for at in rng.integers(0, len(data), 4):
            data[at] = rng.integers(256)
        try:
            parse_package(bytes(data))
        except FormatError:
            refused += 1
    assert 0 < refused < 400


def test_frames_match_the_known_ones():
    for case in vectors.load("frames.json")["cases"]:
        framed = frames.frame(case["tile"], vectors.pattern(case["seed"], case["size"]))
        assert hashlib.sha256(framed).hexdigest() == case["sha256"]
