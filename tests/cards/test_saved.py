"""The .ipucards file."""

import json
import zipfile

import numpy as np
import pytest
from card_models import in_numpy, weights
from click.testing import CliRunner
from helpers import ROOT
from numpy.testing import assert_allclose

import ipuflow as ipu
from ipuflow.cli.app import app

# Written by `--out` from PIPELINE, in the first release that had the format.
RELEASED = ROOT / "tests/fixtures/0.2.0/application.ipucards"
PIPELINE = """
import numpy as np
from card_models import layers, weights
import ipuflow as ipu

g = ipu.Graph()
y = layers(g, g.input("x", (1, 16), "float32"), weights(2, 16), "scan")
g.output("y", ipu.ops.all_reduce(y) + ipu.ops.replica_index(g))
pipeline = ipu.Pipeline(g, {"x": np.eye(2, 16, dtype=np.float32)[:, None]}, tiles=1, cards=2, replicas=2)
"""
STACK = weights(2, 16)
X = np.eye(2, 16, dtype=np.float32)[:, None]
EXPECTED = in_numpy(X, STACK).sum(0) + np.arange(2)[:, None, None]


def ipuflow(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_out_saves_all_the_cards_as_one_file_that_runs_again(tmp_path):
    (tmp_path / "net.py").write_text(PIPELINE)
    np.save(tmp_path / "x.npy", X)
    out, again = tmp_path / "out", tmp_path / "again"
    printed = ipuflow("run", tmp_path / "net.py", "--out", out)
    assert "matches NumPy" in printed
    assert "a model gives" in printed
    assert not (out / "application.ipuexe").exists()

    report = json.loads(ipuflow("run", out / "application.ipucards", tmp_path / "x.npy", "--out", again, "--json"))
    assert report["modelled_seconds"] > report["cycles"] / 1.5e9
    for folder in (out, again):
        assert_allclose(np.load(folder / "outputs.npz")["y"], EXPECTED, atol=1e-5)
        assert sorted(set(ipu.Profile.read(folder / "profile.capnp").steps.card)) == [0, 1, 2, 3]
    assert "is a set of cards, not a package" in ipuflow("package-inspect", out / "application.ipucards", status=1)


def test_the_released_file_opens():
    with ipu.load(RELEASED, {"w": STACK}) as session:
        assert (session.cards, session.replicas) == (2, 2)
        assert_allclose(session.run({"x": X})["y"], EXPECTED, atol=1e-5)
    with pytest.raises(ipu.Error, match=r'parameter "w" is declared with shape \(2, 16, 16\)'):
        ipu.load(RELEASED, {"w": STACK[:1]})


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"version": 1', '"version": 2', "of version 2.*upgrade"),
        ('"cards": 2', '"cards": 3', "card-2.ipuexe"),
        ('"cards": 2', '"cards": "2"', "malformed"),
        ('"replicas": 2', '"replicas": 1000000', "from 1 to 64 cards"),
        ('"replicas": 2', '"replicas": 1', "disagree about the size"),
        ('"source": 0', '"source": 1', "whose package does not"),
        ('"gather"', '"spread"', "malformed"),
        ('"stop": 1', '"stop": 2', "disagree about the rows"),
        ("{", "[", "damaged"),
    ],
)
def test_a_damaged_file_is_refused(old, new, complaint, tmp_path):
    with zipfile.ZipFile(RELEASED) as whole, zipfile.ZipFile(tmp_path / "bad.ipucards", "w") as damaged:
        for name in whole.namelist():
            data = whole.read(name)
            damaged.writestr(name, data.replace(old.encode(), new.encode(), 1) if name == "cards.json" else data)
    with pytest.raises(ipu.Error, match=f"bad.ipucards: .*{complaint}"):
        ipu.load(tmp_path / "bad.ipucards", {"w": STACK})


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "short.ipucards").write_bytes(RELEASED.read_bytes()[:-100])
    with pytest.raises(ipu.Error, match=r"short\.ipucards: it is damaged"):
        ipu.load(tmp_path / "short.ipucards")
