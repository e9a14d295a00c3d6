"""Generated ONNX models, written out as PyTorch's exporter writes them."""

import functools
import itertools
import math
from collections import Counter

import numpy as np
import onnx
import onnxruntime
from helpers import relative_rms
from onnx import helper, numpy_helper

import ipuflow as ipu
from ipuflow.ir.evaluate import evaluate
from ipuflow.ir.nodes import operator_of
from ipuflow.ir.primitives.host import INPUT


class Builder:
    """`b.Add(x, 1.0)` adds a node and gives its result's name. An array is a weight, and a number a Constant."""

    def __init__(self, opset=17, seed=0):
        self.opset, self.rng, self.numbers = opset, np.random.default_rng(seed), itertools.count()
        self.nodes, self.weights, self.inputs = [], [], []

    def input(self, name, shape, dtype="float32"):
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def normal(self, *shape, scale=1.0, mean=0.0):
        return self.rng.standard_normal(shape, dtype=np.float32) * np.float32(scale) + np.float32(mean)

    def name(self, value):
        if isinstance(value, str):
            return value
        if isinstance(value, np.ndarray):
            self.weights.append(numpy_helper.from_array(value, f"weight{next(self.numbers)}"))
            return self.weights[-1].name
        return self.Constant(value=numpy_helper.from_array(np.array(value, "f4" if isinstance(value, float) else None)))

    def __getattr__(self, kind):
        def add(*inputs, results=1, **attributes):
            names, number = [self.name(each) for each in inputs], next(self.numbers)
            outputs = [f"{kind}{number}_{each}" for each in range(results)]
            self.nodes.append(helper.make_node(kind, names, outputs, name=f"/{kind}{number}", **attributes))
            return outputs[0] if results == 1 else outputs

        return add

    def with_axes(self, kind, x, axes):
        """Axes were an attribute before they became an input."""
        as_input = self.opset >= (18 if kind == "ReduceMean" else 13)
        return getattr(self, kind)(x, axes) if as_input else getattr(self, kind)(x, axes=axes)

    def save(self, path, outputs, **how):
        """`outputs` maps each output's name to a value."""
        nodes = self.nodes + [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        graph = helper.make_graph(
            nodes, "g", self.inputs, map(helper.make_empty_tensor_value_info, outputs), self.weights
        )
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8), path, **how
        )
        return path


def layer_norm(b, x, width):
    weight, bias = b.normal(width, scale=0.1, mean=1), b.normal(width, scale=0.1)
    if b.opset >= 17:
        return b.LayerNormalization(x, weight, bias, axis=-1, epsilon=1e-12)
    centred = b.Sub(x, b.with_axes("ReduceMean", x, [-1]))
    deviation = b.Sqrt(b.Add(b.with_axes("ReduceMean", b.Pow(centred, 2.0), [-1]), 1e-12))
    return b.Add(b.Mul(b.Div(centred, deviation), weight), bias)


def gelu(b, x):
    return b.Gelu(x) if b.opset >= 20 else b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, math.sqrt(2))), 1.0)), 0.5)


def bert(path, layers=2, width=32, heads=2, hidden=64, words=50, positions=512, opset=14):
    b = Builder(opset)
    ids, mask, kinds = (
        b.input(name, ["batch", "tokens"], "int64") for name in ("input_ids", "attention_mask", "token_type_ids")
    )

    def size(x, axis):
        return b.with_axes("Unsqueeze", b.Gather(b.Shape(x), axis, axis=0), [0])

    def reshaped(x, *last):
        return b.Reshape(x, b.Concat(size(x, 0), size(x, 1), *([each] for each in last), axis=0))

    def dense(x, inputs, outputs):
        return b.Add(b.normal(outputs, scale=0.1), b.MatMul(x, b.normal(inputs, outputs, scale=inputs**-0.5)))

    @functools.cache
    def bias():
        hidden_keys = b.Sub(1.0, b.Cast(b.with_axes("Unsqueeze", mask, [1, 2]), to=onnx.TensorProto.FLOAT))
        return b.Mul(hidden_keys, float(np.finfo(np.float32).min))

    places = b.Slice(np.arange(positions)[None], [0], size(ids, 1), [1])
    x = b.Add(b.Gather(b.normal(words, width), ids), b.Gather(b.normal(2, width), kinds))
    x = layer_norm(b, b.Add(x, b.Gather(b.normal(positions, width), places)), width)
    for _ in range(layers):
        q, k, v = (
            b.Transpose(reshaped(dense(x, width, width), heads, width // heads), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        weights = b.Softmax(b.Add(b.Div(b.MatMul(q, k), math.sqrt(width // heads)), bias()), axis=3)
        mixed = reshaped(b.Transpose(b.MatMul(weights, v), perm=[0, 2, 1, 3]), width)
        x = layer_norm(b, b.Add(dense(mixed, width, width), x), width)
        x = layer_norm(b, b.Add(dense(gelu(b, dense(x, width, hidden)), hidden, width), x), width)
    return b.save(path, {"last_hidden_state": x})


def bert_base(path):
    return bert(path, layers=12, width=768, heads=12, hidden=3072, words=30522)


def bert_inputs(rng, lengths, tokens, words=50):
    shape = (len(lengths), tokens)
    return {
        "input_ids": rng.integers(0, words, shape),
        "attention_mask": (np.arange(tokens) < np.array(lengths)[:, None]).astype(np.int64),
        "token_type_ids": rng.integers(0, 2, shape),
    }


def resnet(path, width=8, blocks=1, size=16, opset=17):
    b = Builder(opset)

    def convolved(x, inputs, outputs, taps, stride=1):
        weight = b.normal(outputs, inputs, taps, taps, scale=(inputs * taps * taps) ** -0.5)
        x = b.Conv(x, weight, kernel_shape=[taps] * 2, pads=[taps // 2] * 4, strides=[stride] * 2)
        return b.BatchNormalization(x, *(b.normal(outputs, scale=0.1, mean=mean) for mean in (1, 0, 0, 1)))

    x = b.Relu(convolved(b.input("image", ["batch", 3, size, size]), 3, width, 3))
    x = b.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for _ in range(blocks):
        x = b.Relu(b.Add(convolved(b.Relu(convolved(x, width, width, 3)), width, width, 3), x))
    x = b.Relu(b.Add(convolved(x, width, 2 * width, 3, 2), convolved(x, width, 2 * width, 1, 2)))
    logits = b.Gemm(b.Flatten(b.GlobalAveragePool(x)), b.normal(10, 2 * width), b.normal(10), transB=1)
    return b.save(path, {"logits": logits, "probabilities": b.Softmax(logits, axis=1)})


def with_onnx_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # most models are tiny, and starting threads takes longer than running them
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))


def with_numpy(graph, inputs):
    """What a graph means, with the chip's rounding. It tests the importer alone, at little cost."""
    snapshot = graph.traced()
    given = {name: inputs[name].astype(node.dtype) for name, node in snapshot.computation.named(INPUT).items()}
    return {name: value.array for name, value in evaluate(snapshot.computation, snapshot.parameters | given).items()}


def operators(graph):
    """How many calls of each of `ipu.ops` made the graph."""
    return Counter(map(operator_of, {node.operation for node in graph.traced().computation.nodes}))


def compared(path, inputs, dtype=None):
    """The model's graph, once NumPy's evaluation of it has matched ONNX Runtime."""
    graph = ipu.from_onnx(path, {name: array.shape for name, array in inputs.items()}, dtype)
    ours = with_numpy(graph, inputs)
    for name, expected in with_onnx_runtime(path, inputs).items():
        assert ours[name].shape == expected.shape
        assert relative_rms(ours[name], expected) < (4e-3 if "float16" in (dtype, expected.dtype) else 1e-5)
    return graph


def cosines(a, b):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
