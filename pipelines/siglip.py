"""SigLIP So400m's vision tower in FP8, with random weights. NumPy checks its embeddings in FP32.

ipuflow run pipelines/siglip.py
ipuflow run pipelines/siglip.py --set batch=2
ipuflow run pipelines/siglip.py --set layers=2 --set tokens=81 --set tiles=256      # a small part of it
"""

import numpy as np
from models.siglip import ChipOperators, NumpyOperators, SigLIP

import ipuflow as ipu

LEAST_COSINE = 0.99
LARGEST = {"batch": 64, "layers": 64, "tokens": 4096}

sizes = {"batch": ipu.option("batch", 1), "layers": ipu.option("layers", 27), "tokens": ipu.option("tokens", 729)}
for name, size in sizes.items():
    if not 1 <= size <= LARGEST[name]:
        raise ipu.Error(f"{name} must be from 1 to {LARGEST[name]:,}, not {size}")

model = SigLIP(depth=sizes["layers"], tokens=sizes["tokens"])
weights = model.random_weights(seed=100)
shape = (sizes["batch"], model.tokens, model.patch)


def random_patches(seed):
    return np.random.default_rng(seed).normal(0, 0.5, shape).astype(np.float16)


in_float16 = ipu.Graph()
in_float16.output(
    "embedding", model.embed(in_float16.input("patches", shape, "float16"), ChipOperators(in_float16, weights))
)

# The scales come from other images than the ones that are then run.
g = ipu.quantize(in_float16, "float8", "float8", calibration=[{"patches": random_patches(seed=101)}])
patches = random_patches(ipu.option("seed", 0))


def agrees_with_numpy(outputs):
    ours = outputs["embedding"].astype(np.float64)
    theirs = model.embed(patches.astype(np.float32), NumpyOperators(weights))
    least = np.min(np.vecdot(ours, theirs) / np.linalg.norm(ours, axis=-1) / np.linalg.norm(theirs, axis=-1))
    print(f"least cosine similarity with FP32: {least:.4f}")
    assert least > LEAST_COSINE, f"an embedding has a cosine similarity with NumPy's of only {least:.4f}"
    return True, np.abs(ours - theirs).max() / np.abs(theirs).max()


pipeline = ipu.Pipeline(g, {"patches": patches}, check=agrees_with_numpy, tiles=ipu.option("tiles", 1472))
