import dataclasses
import hashlib
import re

import numpy as np
import pytest
import vectors

from ipuflow.formats import FormatError, frames, messages
from ipuflow.formats.configuration import parse_configuration, write_configuration
from ipuflow.formats.manifest import parse_manifest, write_manifest
from ipuflow.formats.package import DebugRegions, EntrySignature, Extension, StoredHostBuffer
from ipuflow.formats.package_file import parse_package, write_package

FILES = vectors.load("package-expected.json")["files"]


def plain(value):
    """Both our packages and the vectors' JSON, as nested lists in the order of the fields' names."""
    if dataclasses.is_dataclass(value):
        stored = {name: plain(part) for name, part in vars(value).items() if name != "order"}
        fields = {re.sub(r"_(\w)", lambda found: found[1].upper(), name): part for name, part in stored.items()}
        if isinstance(value, DebugRegions):
            return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
        return fields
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
        expected = plain(known["contents"])
        if known["schemaVersion"] == 3:  # where no list of batches means one for each slice
            for call in expected["hostExchange"]["calls"]:
                for kind in ("input", "output"):
                    call[f"{kind}BatchEnds"] = call[f"{kind}BatchEnds"] or list(range(1, len(call[f"{kind}s"]) + 1))
        assert {name: contents[name] for name in expected} == expected
    images = [(tile.physical_tile, tile.base, hashlib.sha256(tile.flattened()).hexdigest()) for tile in package.tiles]
    assert images == [(each["tile"], each["base"], each["sha256"]) for each in known["tileImages"]]
    for each in known.get("symbolize", []):
        assert package.name_of(each["tile"], each["pc"]) == each["text"]


def test_pycapnp_reads_what_we_write_and_we_read_what_it_writes():
    full = parse_package((vectors.FOLDER / "package-full.ipuexe").read_bytes())
    entries = (EntrySignature("run", ("x", "größe"), (), True), EntrySignature("other", (), ("y",), False))
    buffers = (StoredHostBuffer("store", "f32", (2**33, 3)),)
    extension = Extension(1, (), 2**40, (), (1, 2, 255), entries, (), buffers, ("", "add_0"), b"spans", 7)
    package = dataclasses.replace(full, ipuflow=extension)
    with messages.opened(messages.schema("package.capnp").Application, write_package(package), "a package") as theirs:
        seen, rewritten = theirs.to_dict(), theirs.as_builder().to_bytes()
    assert seen["ipuflow"]["entries"][0] == {"name": "run", "inputs": ["x", "größe"], "makesRequests": True}
    assert seen["ipuflow"]["hostBuffers"] == [{"name": "store", "dtype": "f32", "shape": [2**33, 3]}]
    assert (seen["ipuflow"]["ampFlags"], seen["ipuflow"]["cycleEstimate"]) == ([1, 2, 255], 2**40)
    assert plain(parse_package(rewritten)) == plain(package)


@pytest.mark.parametrize("case", vectors.load("package-invalid.json")["cases"], ids=lambda case: case["rule"])
def test_invalid_packages_are_refused(case):
    with pytest.raises(FormatError):
        parse_package(bytes.fromhex(case["hex"]))


@pytest.mark.parametrize("case", vectors.load("package-manifest.json")["cases"], ids=range(13))
def test_manifests_match_the_known_results(case):
    if case["result"] is None:
        with pytest.raises(FormatError, match=r"^m\.ipuhsp:\d+: "):
            parse_manifest(case["text"], "m.ipuhsp")
        return
    host = parse_manifest(case["text"], "m.ipuhsp")
    for parsed in (plain(host), plain(parse_manifest(write_manifest(host), "again"))):
        for call in parsed["calls"]:
            del call["invocations"], call["inputBatchEnds"], call["outputBatchEnds"]
        assert parsed == plain(case["result"])


def test_a_real_configuration_is_read_and_written_back():
    data = vectors.outside("c600-init.ipucfg").read_bytes()
    assert len(parse_configuration(data)) == 2003
    assert write_configuration(parse_configuration(data)) == data


def test_frames_match_the_known_ones():
    for case in vectors.load("frames.json")["cases"]:
        framed = frames.frame(case["tile"], vectors.pattern(case["seed"], case["size"]))
        assert hashlib.sha256(framed).hexdigest() == case["sha256"]
