"""Installed away from the checkout, ipuflow owns one import name and runs the main job."""

import json
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT

pytestmark = pytest.mark.slow


def call(*command, **how):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **how).stdout


def wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (file,) = folder.glob("*.whl")
    names = {name.partition("/")[0] for name in zipfile.ZipFile(file).namelist()}
    assert {name for name in names if not name.endswith(".dist-info")} == {"ipuflow"}
    return file


@pytest.mark.parametrize("source", [wheel, lambda folder: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_installed_copy_runs_the_mlp(tmp_path, source):
    call(sys.executable, "-m", "venv", tmp_path / "env")
    call(tmp_path / "env/bin/pip", "install", "--quiet", source(tmp_path))
    (tmp_path / "cache.py").write_text("MINE = True\n")
    (tmp_path / "mlp.py").write_text((ROOT / "pipelines/mlp.py").read_text() + "from cache import MINE\n")
    report = call(tmp_path / "env/bin/ipuflow", "run", "mlp.py", "--json", "--cache", "store", cwd=tmp_path)
    assert json.loads(report)["check"]["passed"]
