"""Each kernel is compiled apart, under a key of its own."""

PIPELINE = """
import numpy as np
import ipuflow as ipu
from ipuflow import lang

def bend(x):
    return x * 2

@ipu.kernel
def first(out: lang.Out[lang.float32], x: lang.In[lang.float32]):
    for i in range(8):
        out[i] = bend(x[i])

@ipu.kernel
def second(out: lang.Out[lang.float32], x: lang.In[lang.float32]):
    for i in range(8):
        out[i] = x[i] + 1

g = ipu.Graph()
x = ipu.tiles.place(g.input("x", (2, 8), "float32"), range(2))
g.output("y", ipu.tiles.map(second, (2, 8), ipu.tiles.map(first, (2, 8), x)))
pipeline = ipu.Pipeline(g, inputs={"x": np.ones((2, 8), np.float32)}, tiles=2)
"""


def test_moving_a_kernel_builds_nothing_and_editing_one_compiles_only_it(project):
    def ran():
        return {each["name"]: each["ran"] for each in project.run()["stages"] if each["ran"]}

    project.write("pipeline.py", PIPELINE)
    assert ran()["kernels"] == 2
    project.edit("pipeline.py", "def bend(x):", '# A comment.\n\n\ndef bend(x):\n    """Some words."""')
    assert set(ran()) <= {"profile"}
    project.edit("pipeline.py", "x * 2", "x * 3")
    stages = ran()
    assert stages["kernels"] == 1
    assert "link" in stages
    assert not {"lower", "assemble", "codegen"} & set(stages)
