"""Away from the checkout, on each supported Python, ipuflow owns one import name and runs the main job."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT

pytestmark = pytest.mark.slow

LINKED = ("cache", "device", "stages")


def call(*command, status=0, **how):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment, check=False, **how)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (file,) = folder.glob("*.whl")
    return file


@pytest.fixture(scope="module", params=["3.11", "3.13"])
def environment(request, tmp_path_factory):
    """The bin folder of a new virtual environment."""
    name = f"python{request.param}"
    python = sys.executable if "{}.{}".format(*sys.version_info) == request.param else shutil.which(name)
    if not python or subprocess.run([python, "--version"], capture_output=True, check=False).returncode:
        pytest.skip(f"there is no {name} on the PATH")
    folder = tmp_path_factory.mktemp("environment")
    call(python, "-m", "venv", folder)
    return folder / "bin"


def test_the_wheel_holds_every_file_under_one_name(wheel):
    tracked = call("git", "ls-files", "ipuflow", *LINKED, cwd=ROOT).split()
    expected = {"ipuflow/" + name.removeprefix("ipuflow/") for name in tracked if (ROOT / name).is_file()}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_mlp(tmp_path, environment, wheel, source):
    call(environment / "pip", "uninstall", "--yes", "ipuflow")
    call(environment / "pip", "install", "--quiet", wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    (tmp_path / "cache.py").write_text("MINE = True\n")
    (tmp_path / "mlp.py").write_text((ROOT / "pipelines/mlp.py").read_text() + "from cache import MINE\n")
    size = ["--set=tokens=16", "--set=hidden=256", "--set=tiles=70"] * (source == "git")  # the code is the wheel's
    ipuflow = environment / "ipuflow"
    report = call(ipuflow, "run", "mlp.py", *size, "--json", "--cache=store", "--out=out", cwd=tmp_path)
    assert json.loads(report)["check"]["passed"]
    assert "<html" in (tmp_path / "out/profile.html").read_text()
    assert "load=PASS" in call(ipuflow, "load", "out/application.ipuexe", "-", "-", "--device=sim", cwd=tmp_path)

    (tmp_path / "model.onnx").write_bytes(b"")
    assert 'pip install ".[models]"' in call(ipuflow, "run", "model.onnx", status=1, cwd=tmp_path)


def test_the_readmes_first_command_in_a_fresh_clone(tmp_path):
    call("git", "clone", "--quiet", ROOT, tmp_path)
    assert "matches NumPy" in call("make", "run", f"PYTHON={sys.executable}", cwd=tmp_path)
    assert call("git", "status", "--porcelain", cwd=tmp_path) == ""
