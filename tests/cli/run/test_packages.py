"""`ipuflow run` on a saved package, and on the wrong kind of file."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import normal, relative_rms

import ipuflow as ipu
from ipuflow.cli.app import app
from ipuflow.formats.package_file import read_package
from ipuflow.session.packing import unpack_all
from ipuflow.session.signatures import signatures


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, rng, g = tmp_path_factory.mktemp("saved"), np.random.default_rng(0), ipu.Graph()
    x, w = normal(rng, (9, 20)), normal(rng, (20, 5))
    g.output("y", g.input("x", x.shape, "float16") @ g.parameter("w", w))
    (folder / "application.ipuexe").write_bytes(ipu.Pipeline(g, tiles=2).package.compute())
    np.savez(folder / "parameters.npz", w=w)
    np.savez_compressed(folder / "inputs.npz", x=x)
    np.savez(folder / "unnamed.npz", x)
    for name, array in {"values": x, "twice": 2 * w, "doubles": x.astype(float), "objects": np.array([{}])}.items():
        np.save(folder / f"{name}.npy", array)
    (folder / "cut.npy").write_bytes((folder / "values.npy").read_bytes().replace(b"(9, 20)", b"(9e9,2)"))
    (folder / "open.npy").write_bytes((folder / "values.npy").read_bytes().replace(b"(9, 20)", b"(9, 20 "))
    (folder / "short.npy").write_bytes((folder / "values.npy").read_bytes()[:140])
    (folder / "lr=0.1").mkdir()
    np.save(folder / "lr=0.1/values.npy", x)
    (folder / "script.py").write_text("")
    return folder, x.astype(float) @ w.astype(float)


@pytest.fixture
def ipuflow(saved, monkeypatch):
    monkeypatch.chdir(saved[0])

    def run(line, status=0):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.mark.parametrize(
    ("arrays", "scale"),
    [
        ("--input x=values.npy", 1),
        ("--input x=lr=0.1/values.npy", 1),
        ("lr=0.1/values.npy", 1),
        ("inputs.npz", 1),
        ("--input unnamed.npz", 1),
        ("values.npy --parameters twice.npy", 2),
    ],
)
def test_arrays_come_from_files(ipuflow, saved, tmp_path, arrays, scale):
    report = json.loads(ipuflow(f"run application.ipuexe {arrays} --out {tmp_path} --json"))
    assert relative_rms(np.load(tmp_path / "outputs.npz")["y"], scale * saved[1]) < 2e-3
    assert ([stage["name"] for stage in report["stages"]], report["check"]["passed"]) == (["load"], None)
    steps = ipu.Profile.read(tmp_path / "profile.capnp").steps
    assert ("matmul_0" in set(steps.operation), steps.end.max() >= report["cycles"] > 0) == (True, True)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("run application.ipuexe", "--input NAME=FILE.npy"),
        ("run application.ipuexe z=values.npy", "the files hold z"),
        ("run application.ipuexe doubles.npy", ".astype(np.float16)"),
        ("run application.ipuexe values.npy inputs.npz", 'gives "x" a second value'),
        ("run application.ipuexe objects.npy", "objects.npy: it is no .npy"),
        ("run application.ipuexe cut.npy", "cut.npy: it is no .npy"),
        ("run application.ipuexe open.npy", "open.npy: it is no .npy"),
        ("run application.ipuexe short.npy", "is cut short"),
        ("run application.ipuexe absent.npy", "absent.npy: there is no such file"),
        ("run application.ipuexe values.npy --set a=1", "built already"),
        ("run application.ipuexe values.npy --entry other", "give --entry one of run"),
        ("run application.ipuexe values.npy --timeout 0", "a positive number"),
        ("run values.npy", "values.npy is a file of arrays, not a Python file"),
        ("run script.py seed=1", "--set NAME=VALUE"),
        ("package-inspect script.py", "script.py is a Python file, not a package; `ipuflow run FILE --out DIR`"),
        ("image-inspect application.ipuexe", "is a package, not an IPUIMG"),
    ],
)
def test_mistakes(ipuflow, line, complaint):
    assert complaint in ipuflow(line, status=1)


def test_host_run_makes_a_compiled_packages_calls_with_raw_bytes(ipuflow, saved, tmp_path):
    calls = signatures(read_package(saved[0] / "application.ipuexe"))
    for call, arrays in (("initialize", "parameters.npz"), ("run", "inputs.npz")):
        calls[call].pack(np.load(arrays)).tofile(tmp_path / call)
    files = f"--input run={tmp_path}/run --output run={tmp_path}/out --device sim"
    assert 'first call must be "initialize"' in ipuflow(f"host-run application.ipuexe - - run {files}", status=1)
    line = f"host-run application.ipuexe - - initialize run run --input initialize={tmp_path}/initialize {files}"
    assert ipuflow(line) == "calls=3 hostRun=PASS\n"
    outputs = unpack_all(calls["run"].outputs, np.fromfile(tmp_path / "out", np.uint8))
    assert relative_rms(outputs["y"], saved[1]) < 2e-3


def test_a_file_in_the_place_of_a_command(ipuflow):
    assert "Did you mean: ipuflow run script.py" in ipuflow("script.py", status=2)
