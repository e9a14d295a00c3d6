"""Small PyTorch modules, and comparing their graphs with PyTorch."""

import numpy as np
import torch
from onnx_models import with_numpy
from torch import nn
from torch.nn import functional
from torch_samples import matches, tensors_in

import ipuflow as ipu


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *x):
        return self.function(*x)


def named_inputs(graph, tensors):
    """The graph's inputs are in the order of the arguments."""
    names = [node.name for node in graph.traced().computation.nodes if node.op == "input"]
    return {name: tensor.numpy().copy() for name, tensor in zip(names, tensors_in(tensors), strict=True)}


def compared(module, *args, tiles=None):
    """The module's graph, once it has matched PyTorch: on simulated tiles, or else in NumPy's evaluation."""
    module = module if isinstance(module, nn.Module) else Function(module)
    graph = ipu.from_torch(module, args)
    inputs = named_inputs(graph, args)
    outputs = with_numpy(graph, inputs) if tiles is None else ipu.Pipeline(graph, inputs, tiles=tiles).run().outputs
    names = [node.name for node in graph.traced().computation.nodes if node.op == "output"]
    for name, expected in zip(names, tensors_in(module(*args)), strict=True):
        assert matches(outputs[name], expected), (name, outputs[name], expected)
    return graph


def cosine(actual, expected):
    a, b = (np.asarray(values, np.float64).ravel() for values in (actual, expected))
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def with_statistics(module):
    """In eval mode, with batch norms that do more than a new one's nothing."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            for tensor in (layer.weight.data, layer.running_var):
                tensor.uniform_(0.5, 1.5)
            for tensor in (layer.bias.data, layer.running_mean):
                tensor.normal_(0, 0.2)
    return module.eval()


class UNet(nn.Module):
    def __init__(self, width=8):
        super().__init__()

        def block(inputs, outputs):
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(True))

        self.down = nn.ModuleList([block(3, width), block(width, 2 * width)])
        self.bottom = nn.Sequential(
            nn.Conv2d(2 * width, 2 * width, 3, padding=1), nn.GroupNorm(4, 2 * width), nn.SiLU()
        )
        self.up = nn.ModuleList([block(4 * width, 2 * width), block(2 * width, width)])
        self.enlarge = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.head = nn.Conv2d(width, 2, 1)

    def forward(self, image):
        fine = self.down[0](image)
        coarse = self.down[1](functional.max_pool2d(fine, 2))
        x = self.bottom(functional.max_pool2d(coarse, 2))
        x = self.up[0](torch.cat([functional.interpolate(x, scale_factor=2, mode="bilinear"), coarse], 1))
        return self.head(self.up[1](torch.cat([self.enlarge(x), fine], 1)))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 16)
        self.lstm = nn.LSTM(16, 24, num_layers=2, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(48, 7)

    def forward(self, tokens):
        states, _ = self.lstm(self.embedding(tokens))
        return self.tags(states)


class ResNet18(nn.Module):
    """With the names of timm's and torchvision's weights."""

    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        for number, width in enumerate([64, 128, 256, 512], 1):
            self.add_module(f"layer{number}", nn.Sequential(Block(max(64, width // 2), width), Block(width, width)))
        self.global_pool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = self.maxpool(self.bn1(self.conv1(x)).relu_())
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.global_pool(x).flatten(1))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()
