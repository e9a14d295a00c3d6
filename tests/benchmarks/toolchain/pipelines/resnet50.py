"""ResNet-50's shapes in FP16, with its batch normalisation folded in and zeros for weights: a large build."""

import numpy as np

import ipuflow as ipu
from ipuflow import ops

g = ipu.Graph()


def convolved(x, name, outputs, size, stride=1):
    weights = g.parameter(f"{name}.weight", np.zeros((outputs, x.shape[1], size, size), np.float16))
    bias = g.parameter(f"{name}.bias", np.zeros(outputs, np.float16))
    return ops.conv2d(x, weights, bias, stride=stride, padding=size // 2)


def bottleneck(x, name, width, stride):
    h = ops.relu(convolved(x, f"{name}.narrow", width, 1))
    h = ops.relu(convolved(h, f"{name}.middle", width, 3, stride))
    h = convolved(h, f"{name}.widen", 4 * width, 1)
    shortcut = x if x.shape == h.shape else convolved(x, f"{name}.shortcut", 4 * width, 1, stride)
    return ops.relu(h + shortcut)


x = g.input("image", (ipu.option("batch", 4), 3, 224, 224), "float16")
x = ops.max_pool2d(ops.relu(convolved(x, "stem", 64, 7, 2)), 3, 2, 1)
for level, blocks in enumerate((3, 4, 6, 3)):
    for block in range(blocks):
        x = bottleneck(x, f"level{level}.{block}", 64 << level, 2 if level and not block else 1)
g.output("logits", ops.mean(x, axis=(2, 3)) @ g.parameter("classes", np.zeros((2048, 1000), np.float16)))
pipeline = ipu.Pipeline(g)
