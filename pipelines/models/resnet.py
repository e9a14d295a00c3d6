"""A ResNet classifier as the transformers library saves it: as a graph in FP16, and in NumPy to check that."""

from itertools import count, takewhile

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import ipuflow as ipu
from ipuflow import ops

from .hub import load_config, load_weights

_STATISTICS = ("running_mean", "running_var", "weight", "bias")
_EPS = 1e-5
_LARGEST_HALF = 65504


class ResNet:
    """Its depth and its widths are those of its weights."""

    def __init__(self, model):
        path, self.config = load_config(model)
        if self.config.get("model_type") != "resnet" or self.config.get("hidden_act", "relu") != "relu":
            raise ipu.Error(f"{path} describes no ResNet with ReLU; use one such as --set model=microsoft/resnet-50")
        self.path, self.weights = load_weights(model)
        names = self.config.get("id2label")
        classes = map(str, range(len(self.weight("classifier.1.bias"))))
        self.labels = [str(names.get(number, number)) if isinstance(names, dict) else number for number in classes]

    def weight(self, name):
        if name not in self.weights or not self.weights[name].ndim:
            raise ipu.Error(f'{self.path} has no weight "{name}"; use a ResNet that has its classifier')
        return self.weights[name].astype(np.float32)

    def logits(self, x, layers):
        """`layers` is `ChipLayers` or `NumpyLayers`."""

        def numbered(prefix, suffix):
            names = (f"{prefix}.{number}" for number in count())
            return list(takewhile(lambda name: f"{name}{suffix}.convolution.weight" in self.weights, names))

        x = layers.max_pool(layers.relu(layers.convolve(x, "resnet.embedder.embedder", stride=2)))
        for level, stage in enumerate(numbered("resnet.encoder.stages", ".layers.0.layer.0")):
            stride = 2 if level or self.config.get("downsample_in_first_stage") else 1
            for block in numbered(f"{stage}.layers", ".layer.0"):
                x = self._block(x, layers, block, numbered(f"{block}.layer", ""), stride)
                stride = 1
        return layers.classify(x, "classifier.1")

    def _block(self, x, layers, block, names, stride):
        is_bottleneck = len(names) == 3
        strided = names[1] if is_bottleneck and not self.config.get("downsample_in_bottleneck") else names[0]
        h = x
        for name in names:
            h = layers.convolve(h, name, stride if name == strided else 1)
            if name != names[-1]:
                h = layers.relu(h)
        if f"{block}.shortcut.convolution.weight" in self.weights:
            x = layers.convolve(x, f"{block}.shortcut", stride)
        return layers.relu(h + x)


class ChipLayers:
    relu = staticmethod(ops.relu)

    def __init__(self, graph, model):
        self.graph = graph
        self.model = model

    def _halves(self, name):
        weight = self.model.weight(name)
        if not (np.abs(weight) <= _LARGEST_HALF).all():
            raise ipu.Error(f'{self.model.path}: "{name}" has a value beyond FP16; use another model')
        return self.graph.parameter(name, weight.astype(np.float16))

    def convolve(self, x, name, stride):
        """The compiler folds the batch norm into the filters."""
        filters = self._halves(f"{name}.convolution.weight")
        names = (f"{name}.normalization.{part}" for part in _STATISTICS)
        statistics = [self.graph.parameter(own, self.model.weight(own)) for own in names]
        with self.graph.scope(name):
            sums = ops.conv2d(x, filters, stride=stride, padding=filters.shape[-1] // 2, partials="float16")
            return ops.batch_norm(sums, *statistics, eps=_EPS)

    def max_pool(self, x):
        return ops.max_pool2d(x, 3, stride=2, padding=1)

    def classify(self, x, name):
        features = ops.mean(x, axis=(2, 3))
        sums = ops.matmul(features, self._halves(f"{name}.weight"), transpose_b=True, dtype="float32")
        return sums + self._halves(f"{name}.bias")


class NumpyLayers:
    """In FP32."""

    def __init__(self, model):
        self.model = model

    def relu(self, x):
        return np.maximum(x, 0)

    def convolve(self, x, name, stride):
        filters = self.model.weight(f"{name}.convolution.weight")
        sums = np.tensordot(_windows(x, filters.shape[-1], stride, 0), filters, ((1, 4, 5), (1, 2, 3)))
        mean, variance, weight, bias = (self.model.weight(f"{name}.normalization.{part}") for part in _STATISTICS)
        return np.moveaxis((sums - mean) / np.sqrt(variance + _EPS) * weight + bias, -1, 1)

    def max_pool(self, x):
        return _windows(x, 3, 2, -np.inf).max(axis=(4, 5))

    def classify(self, x, name):
        return x.mean(axis=(2, 3)) @ self.model.weight(f"{name}.weight").T + self.model.weight(f"{name}.bias")


def _windows(x, size, stride, fill):
    padded = np.pad(x, [(0, 0), (0, 0), *[(size // 2, size // 2)] * 2], constant_values=fill)
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]
