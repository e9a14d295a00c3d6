"""A run that changes nothing is mostly Python's imports, so it must not import what it will not run."""

import json

from helpers import ROOT

LIST_MODULES = """
import atexit, json, sys
from ipuflow.cli import main
atexit.register(lambda: print(json.dumps(list(sys.modules))))
main()
"""
UNNEEDED = (
    *("dask", "pandas", "scipy", "llvmlite", "capnp"),
    *("ipuflow.sim", "ipuflow.exchange", "ipuflow.asm.assembler", "ipuflow.formats.package", "ipuflow.driver.boot"),
    *("ipuflow.compiler.backend", "ipuflow.compiler.plan", "ipuflow.compiler.layouts"),
)


def test_an_unchanged_run_imports_neither_the_compiler_nor_the_simulator(project):
    arguments = ("run", str(ROOT / "pipelines/mlp.py"), "--set=tokens=1", "--set=hidden=64", "--set=tiles=2")
    first, second = (
        json.loads(project.python("-c", LIST_MODULES, *arguments).stdout.splitlines()[-1]) for _ in range(2)
    )
    assert [name for name in UNNEEDED if name not in first] == ["pandas"]
    assert [name for name in UNNEEDED if name in second] == []
