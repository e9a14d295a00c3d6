"""What several folders of tests share."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from fork_server import run_forked

import ipuflow as ipu

ROOT = Path(__file__).resolve().parents[2]
BUILD_STAGES = {
    "assemble",
    "optimize",
    "decide",
    "lower",
    "kernels",
    "place",
    "exchange",
    "resolve",
    "codegen",
    "link",
    "package",
    "frames",
}
RUN_STAGES = {"load", "profile", "summary", "check"}

SMALL_PIPELINE = """
import numpy as np
import ipuflow as ipu

weights, data = np.random.default_rng(1), np.random.default_rng(ipu.option("seed", 0))
g = ipu.Graph()
x = g.input("x", (37, 101), "float16")
w = g.parameter("w", weights.standard_normal((101, 53)).astype(np.float16) * ipu.option("scale", 0.125))
g.output("y", ipu.ops.gelu(x @ w) + 1.0)
inputs = {"x": data.standard_normal((37, 101)).astype(np.float16)}
pipeline = ipu.Pipeline(g, inputs=inputs, tiles=ipu.option("tiles", 70))
"""


def seeds(quick, total):
    """For `parametrize`. Those after the first `quick` are slow."""
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, total))]


def relative_rms(actual, expected):
    expected = np.asarray(expected, np.float64)
    return np.linalg.norm((actual - expected).ravel()) / np.linalg.norm(expected.ravel())


def normal(rng, shape, dtype="float16", scale=1.0):
    return np.asarray(scale * rng.standard_normal(shape)).astype(dtype)


def run_on_chip(function, inputs, parameters=None, **how):
    """The result of a graph that applies `function` to the inputs and parameters, by name."""
    g = ipu.Graph()
    tensors = {name: g.input(name, array.shape, array.dtype) for name, array in inputs.items()}
    tensors |= {name: g.parameter(name, array) for name, array in (parameters or {}).items()}
    g.output("result", function(**tensors))
    return ipu.Pipeline(g, inputs, **how).run()


def ran(stages):
    return {stage["name"] for stage in stages if stage["ran"]}


def _ended_with(status, process):
    assert process.returncode == status, process.stderr
    assert "Traceback" not in process.stderr
    return process


class Project:
    """A user's folder, with a cache of its own, in which each command runs as a process.

    An `ipuflow` command is forked from a process that has done its imports. It starts Python anew with
    `starts_python`, with options or variables for the process, or if the folder has its own copy of ipuflow.
    """

    def __init__(self, folder, starts_python=False):
        self.folder = folder / "project"
        self.cache = folder / "cache"
        self.starts_python = starts_python
        self.folder.mkdir()
        self.environment = {"IPUFLOW_CACHE": str(self.cache)}

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def edit(self, name, old, new):
        """Keeps the modification time, so that nothing can rely on it."""
        path = self.folder / name
        text, status = path.read_text(), path.stat()
        assert old in text
        path.write_text(text.replace(old, new))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def start(self, *arguments, **how):
        return subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | self.environment,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | how,
        )

    def python(self, *arguments, status=0, **how):
        process = self.start(*arguments, **how)
        stdout, stderr = process.communicate(timeout=600)
        return _ended_with(status, subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr))

    def ipuflow(self, *arguments, status=0, **how):
        has_variables = list(self.environment) != ["IPUFLOW_CACHE"]
        if self.starts_python or how or has_variables or (self.folder / "ipuflow").exists():
            return self.python("-m", "ipuflow", *arguments, status=status, **how)
        return _ended_with(status, run_forked(list(map(str, arguments)), self.folder, os.environ | self.environment))

    def run(self, *arguments):
        return json.loads(self.ipuflow("run", "pipeline.py", "--json", *arguments).stdout)

    def error(self, *arguments):
        return self.ipuflow("run", "pipeline.py", *arguments, status=1).stderr
