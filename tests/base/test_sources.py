"""The key of each of our stages covers every module of ours that it executes, as a trace of a real run shows."""

import json

from helpers import BUILD_STAGES, RUN_STAGES

from ipuflow.base import sources

# Run in a fresh process, so that it also sees which modules are executed by being imported.
TRACED_RUN = """
import collections, json, sys
import numpy as np
import ipuflow as ipu
from ipuflow.cache.keys.fingerprint import reach_of
from ipuflow.cache.task import Task

executed, keyed = collections.defaultdict(set), collections.defaultdict(set)

def traced(method):
    def call(task, arguments, *more):
        name = task.stage.__name__
        keyed[name] |= reach_of((task.stage, list(arguments.arguments.values())), name).modules
        seen = set()
        sys.settrace(lambda frame, *_: seen.add(frame.f_globals.get("__name__")))
        try:
            return method(task, arguments, *more)
        finally:
            sys.settrace(None)
            executed[name] |= {module for module in seen if str(module).startswith("ipuflow")}
    return call

Task._call = traced(Task._call)

g = ipu.Graph()
x = g.input("x", (8, 16), "float16")
hidden = ipu.ops.gelu(ipu.ops.layer_norm(x) @ g.parameter("w", np.eye(16, dtype=np.float16)))
g.output("y", ipu.ops.softmax(hidden).T[1:5] + ipu.ops.take(x, ipu.ops.argmax(x, axis=0)[:4], axis=0)[:, :8])
assert ipu.Pipeline(g, {"x": np.ones((8, 16), np.float16)}, tiles=2).run(scheduler="sync").check.passed
print(json.dumps({name: [sorted(executed[name]), sorted(keyed[name])] for name in executed}))
"""


def test_a_stages_key_covers_what_it_executes_and_a_build_leaves_out_the_simulator(project):
    project.write("traced.py", TRACED_RUN)
    stages = json.loads(project.python("traced.py").stdout)
    assert stages.keys() == BUILD_STAGES | RUN_STAGES
    for name, (executed, roots) in stages.items():
        own_roots = [root for root in (*roots, "ipuflow.cache.task") if root.startswith("ipuflow")]
        covered = set().union(*map(sources.modules_executed, own_roots))
        assert set(executed) - covered == set(), name
        assert not [module for module in covered if module.startswith("ipuflow.cli")], name
        has_simulator = any(module.startswith("ipuflow.sim") for module in executed)
        assert has_simulator == (name == "load")
        if name in BUILD_STAGES:
            assert not [module for module in covered if module.startswith("ipuflow.sim")], name


def test_loading_a_module_executes_only_what_its_digest_covers(project):
    module = "ipuflow.ops.activations"  # its package imports all the other operators
    loaded = project.python("-c", f"import sys, {module}; print(*sys.modules)").stdout.split()
    assert {name for name in loaded if name.startswith("ipuflow")} <= sources.modules_executed(module)


def test_an_edit_changes_the_digests_that_cover_it_and_no_others(tmp_path, monkeypatch):
    files = {
        "__init__.py": "",
        "__init__.pyi": "from .lazy import name as name",
        "lazy.py": "",
        "stage.py": "def run():\n    from ipuflow.package import (\n        inner as other,  # why\n    )\n",
        "package/__init__.py": "from . import registered",
        "package/inner.py": 'DATA = "table.txt"',
        "package/table.txt": "",
        "package/registered.py": "def unused():\n    import ipuflow.stranger\n",
        "stranger.py": "",
    }
    caches = (sources.digest_of_module, sources._modules_imported, sources._file_of, sources._scan)

    def digests(edited=None):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text + "\n# edited" if name == edited else text)
        try:
            for function in caches:
                function.cache_clear()
            return sources.digest_of_module("ipuflow.stage"), sources.digest_of_module("ipuflow")
        finally:
            for function in caches:
                function.cache_clear()

    monkeypatch.setattr(sources, "_ROOT", tmp_path)
    monkeypatch.setattr(sources, "STARTED", float("inf"))
    stage, root = digests()
    assert {name for name in files if digests(name)[0] == stage} == {"lazy.py", "stranger.py"}
    assert digests("lazy.py")[1] != root
