"""One matrix product in FP16, of an input with a parameter or with a second input.

ipuflow run pipelines/gemm.py --set size=4096 --set partials=float16 --set replicate=true
ipuflow run pipelines/gemm.py --set second=input
"""

import numpy as np

import ipuflow as ipu

size = ipu.option("size", 1024)
rng = np.random.default_rng(ipu.option("seed", 0))
values = (size**-0.25 * rng.standard_normal(1 << 16)).astype(np.float16)  # picking from these is quicker than drawing
a, b = values[rng.integers(len(values), size=(2, size, size), dtype=np.uint16)]

g = ipu.Graph()
inputs = {"a": a, "b": b} if ipu.option("second", "parameter") == "input" else {"a": a}
left = g.input("a", a.shape, a.dtype)
right = g.input("b", b.shape, b.dtype) if "b" in inputs else g.parameter("b", b)
g.output("c", ipu.ops.matmul(left, right, partials=ipu.option("partials", "float32")))

pipeline = ipu.Pipeline(g, inputs, tiles=ipu.option("tiles", 1472), replicate_inputs=ipu.option("replicate", False))
