"""The wheel is whole, and runs the main job away from the checkout, on each Python and with the oldest libraries."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from helpers import ROOT
from packaging.requirements import Requirement

LINKED = ("cache", "device", "stages")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
USERS_EXTRAS = ("models", "plots", "s3")
TEST_TOOLS = ("flask", "flask-cors", "hypothesis", "moto", "pytest")
SMALL = ["--set=tokens=16", "--set=width=64", "--set=hidden=96", "--set=tiles=4"]


def call(*command, status=0, python_path="", **how):
    # Compiling all that is installed would take longer than the tests that import a part of it.
    environment = os.environ | {"PYTHONPATH": str(python_path), "PIP_COMPILE": "false"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment, check=False, **how)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def run_the_mlp(folder, *command, size, **how):
    """Beside a module of the user's that has the name of one of our top folders."""
    (folder / "cache.py").write_text("MINE = True\n")
    (folder / "mlp.py").write_text((ROOT / "pipelines/mlp.py").read_text() + "from cache import MINE\n")
    report = call(*command, "run", "mlp.py", *size, "--json", "--cache=store", "--out=out", cwd=folder, **how)
    assert json.loads(report)["check"]["passed"] is True
    assert "<html" in (folder / "out/profile.html").read_text()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Made from the sdist, as `python -m build` does unless it is told otherwise."""
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    (file,) = folder.glob("*.whl")
    return file


def new_environment(python, folder):
    """The bin folder of a new virtual environment."""
    call(python, "-m", "venv", folder)
    return folder / "bin"


@pytest.fixture(scope="module", params=["3.11", "3.13"])
def environment(request, tmp_path_factory):
    name = f"python{request.param}"
    python = sys.executable if "{}.{}".format(*sys.version_info) == request.param else shutil.which(name)
    if not python or subprocess.run([python, "--version"], capture_output=True, check=False).returncode:
        pytest.skip(f"there is no {name} on the PATH")
    return new_environment(python, tmp_path_factory.mktemp("environment"))


def test_the_wheel_holds_every_file_under_one_name(wheel):
    files = call("git", "ls-files", "--cached", "--others", "--exclude-standard", "ipuflow", *LINKED, cwd=ROOT).split()
    expected = {"ipuflow/" + name.removeprefix("ipuflow/") for name in files if (ROOT / name).is_file()}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


def test_the_wheels_files_run_the_mlp(tmp_path, wheel):
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    found = call(sys.executable, "-c", "import ipuflow; print(ipuflow.__file__)", cwd=tmp_path, python_path=site)
    assert found.startswith(str(site))
    run_the_mlp(tmp_path, sys.executable, "-m", "ipuflow", size=SMALL, python_path=site)


def minimum_of(text):
    requirement = Requirement(text)
    (version,) = (clause.version for clause in requirement.specifier if clause.operator == ">=")
    return f"{requirement.name}=={version}"


def test_every_dependency_has_a_minimum():
    declared = [*PROJECT["dependencies"], *(text for extra in EXTRAS.values() for text in extra)]
    assert [text for text in declared if ">=" not in text and not text.startswith("ipuflow[")] == []


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the oldest libraries have wheels for the oldest Python")
def test_the_minimum_versions_work(tmp_path, wheel):
    """With the newest of whatever they leave open, which is where old libraries break."""
    programs = new_environment(sys.executable, tmp_path / "environment")
    declared = [*PROJECT["dependencies"], *(text for extra in USERS_EXTRAS for text in EXTRAS[extra])]
    minimums = list(map(minimum_of, declared))
    install = [programs / "pip", "install", "--quiet", "--prefer-binary", *minimums]
    call(*install, wheel)
    # s3fs holds botocore back. Unless it is told, pip tries every later release of boto3, which moto needs.
    botocore = call(programs / "python", "-c", "import botocore; print(botocore.__version__)").strip()
    call(*install, f"boto3=={botocore}", *(text for text in EXTRAS["dev"] if Requirement(text).name in TEST_TOOLS))

    run_the_mlp(tmp_path, programs / "ipuflow", size=[])
    assert "--until" in call(programs / "ipuflow", "run", "--help")
    assert "Missing argument" in call(programs / "ipuflow", "run", status=2)
    # Between them, these use every other library.
    names = (
        "cache",
        "cli",
        "formats",
        "importers",
        "pipelines",
        "profile/test_gathering.py",
        "system/test_fixtures.py",
    )
    tests = [ROOT / "tests" / name for name in names]
    call(programs / "pytest", "-q", "-p", "no:cacheprovider", *tests, cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parallel
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_mlp(tmp_path, environment, wheel, source):
    call(environment / "pip", "uninstall", "--yes", "ipuflow")
    call(environment / "pip", "install", "--quiet", wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    ipuflow = environment / "ipuflow"
    run_the_mlp(tmp_path, ipuflow, size=SMALL if source == "git" else [])
    assert "load=PASS" in call(ipuflow, "load", "out/application.ipuexe", "-", "-", "--device=sim", cwd=tmp_path)

    (tmp_path / "model.onnx").write_bytes(b"")
    assert 'pip install ".[models]"' in call(ipuflow, "run", "model.onnx", status=1, cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parallel
def test_the_readmes_first_command_in_a_fresh_clone(tmp_path):
    call("git", "clone", "--quiet", ROOT, tmp_path)
    assert "matches NumPy" in call("make", "run", f"PYTHON={sys.executable}", cwd=tmp_path)
    assert call("git", "status", "--porcelain", cwd=tmp_path) == ""
