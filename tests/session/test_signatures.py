"""Tensors as the user names and gives them: joined parameters, and inputs of a wider dtype."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow.formats.package import Accepted, Joined, Part
from ipuflow.formats.package_file import parse_package, write_package


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A package that copies a parameter and two inputs to its outputs."""
    g = ipu.Graph()
    g.output("w", g.parameter("joined", np.zeros((2, 5), np.float32)))
    g.output("y", g.input("x", (3,), "float16"))
    g.output("m", g.input("n", (3,), "int32"))
    package = parse_package(ipu.Pipeline(g, tiles=1).package.compute())
    entry = replace(package.ipuflow.entries[0], accepted=(Accepted("x", "float32"), Accepted("n", "int64")))
    joined = Joined("joined", (Part("left", 2), Part("right", 3)))
    path = tmp_path_factory.mktemp("signatures") / "a.ipuexe"
    path.write_bytes(
        write_package(replace(package, ipuflow=replace(package.ipuflow, entries=(entry,), joined=(joined,))))
    )
    return path


WHOLE = np.arange(10, dtype=np.float32).reshape(2, 5)
PARTS = {"right": WHOLE[:, 2:], "left": WHOLE[:, :2]}
INPUTS = {"x": np.float32([65519, -np.inf, 1e-30]), "n": np.int64([-(2**31), 0, 2**31 - 1])}


def test_parts_are_given_under_their_own_names_and_wider_inputs_are_converted(path):
    with ipu.load(path, PARTS) as session:
        outputs = session.run(INPUTS)
    assert_array_equal(outputs["w"], WHOLE)
    assert_array_equal(outputs["y"], np.float16([65504, -np.inf, 0]), strict=True)
    assert_array_equal(outputs["m"], INPUTS["n"])


def test_a_wrong_part_is_refused_by_its_own_name(path):
    with pytest.raises(ipu.Error, match=r'parameter "left" is declared with shape \(2, 2\)'):
        ipu.load(path, PARTS | {"left": WHOLE})


def test_an_input_that_the_chip_cannot_hold_is_refused_and_the_session_goes_on(path):
    with ipu.load(path, PARTS) as session:
        for changed, complaint in [
            ({"x": np.float32([1, 2, -65520])}, '"x" has magnitudes of up to 65520, which is too large'),
            ({"x": np.float32([1e-9, 0, np.inf])}, '"x" has magnitudes of up to 1e-09, which is too small'),
            ({"n": np.int64([0, 0, 2**31])}, '"n" runs from 0 to 2147483648'),
            ({"x": np.float64([1, 2, 3])}, '"x" is declared float16'),
        ]:
            with pytest.raises(ipu.Error, match=complaint):
                session.run(INPUTS | changed)
        assert_array_equal(session.run(INPUTS)["m"], INPUTS["n"])
