"""`explain` names what has changed, and `run` says what it reused."""

import json

import pytest

PIPELINE = """
import numpy as np
import ipuflow as ipu
from ipuflow.lang import InOut, float32

@ipu.kernel
def halve(y: InOut[float32], a: float32):
    y[0] = a * y[0] + 1.0

g = ipu.Graph()
x = g.input("x", (2, 2), "float32")
h = ipu.ops.relu(x * g.parameter("w", np.full((2, 2), ipu.option("gain", 2.0), np.float32)))
h = ipu.tiles.map(halve, h, [0.5, 0.25])
g.output("y", ipu.ops.exp(h) - x)
pipeline = ipu.Pipeline(g, {"x": np.ones((2, 2), np.float32)}, tiles=2)
"""

EDITS = {
    ("+ 1.0", "+ 2.0"): ["kernel halve changed"],
    ("0.25", "0.75"): ["halve_0 (pipeline.py:12) changed"],
    ("ops.relu", "ops.tanh"): ["(pipeline.py:11) replaces relu_"],
    ('"y"', '"z"'): ['output "z" (pipeline.py:13) replaces output "y"'],
    ("halve, h,", "halve, ipu.ops.sin(h),"): ["(pipeline.py:12) is new"],
    ("exp(h) - x", "exp(h) - h"): ["(pipeline.py:13) has other operands"],
    ("np.ones", "np.zeros"): ['the value of input "x" changed'],
    ("g = ipu", "# A comment.\ng = ipu"): [],
}


def explained(project, *arguments):
    return json.loads(project.ipuflow("explain", *arguments, "--json").stdout)


def test_explain_names_each_edit_and_nothing_else(project):
    project.write("pipeline.py", PIPELINE)
    assert project.ipuflow("run", "pipeline.py").stdout.endswith("reused: nothing\n")
    for edit, expected in EDITS.items():
        project.write("pipeline.py", PIPELINE.replace(*edit))
        changes = explained(project, "pipeline.py")["changes"]
        assert len(changes) == len(expected), changes
        assert all(part in change for part, change in zip(expected, changes, strict=True)), changes
    assert explained(project, "pipeline.py", "--set", "gain=3")["changes"] == [
        "option gain is now set",
        'the value of parameter "w" changed',
    ]

    project.edit("pipeline.py", "+ 1.0", "+ 2.0")
    text = project.ipuflow("explain", "pipeline.py").stdout
    assert "will run  kernel halve changed" in text
    assert "To be redone: kernels; then, if their inputs change, " in text
    report = project.ipuflow("run", "pipeline.py").stdout.splitlines()[-1]
    verified = project.run("--verify-hits")["stages"]
    assert not any(stage["cached"] for stage in verified)
    (kernels,) = (stage["ran"] for stage in verified if stage["name"] == "kernels")
    assert report.startswith("reused: ")
    assert f"{kernels - 1} of {kernels} kernels" in report


def test_explain_takes_a_model_with_the_options_of_run(project):
    onnx = pytest.importorskip("onnx")
    for operator in ("Relu", "Tanh"):
        text = f'<ir_version: 8, opset_import: ["": 17]> g (float[n, 4] x) => (float[n, 4] y) {{ y = {operator}(x) }}'
        onnx.save(onnx.parser.parse_model(text), project.folder / "model.onnx")
        arguments = ("model.onnx", "--shape", "x=2,4", "--set", "tiles=2", "--until", "optimize", "--scheduler", "sync")
        if operator == "Relu":
            project.ipuflow("run", *arguments)
    (change,) = explained(project, *arguments)["changes"]
    assert "replaces" in change
    assert "relu" in change.lower()


def test_the_text_of_an_artifact_is_printed_last(project):
    project.write("pipeline.py", "import ipuflow as ipu\n@ipu.stage\ndef text(): return 'a,b'\npipeline = text()\n")
    assert project.ipuflow("run", "pipeline.py").stdout.endswith("reused: nothing\na,b\n")
