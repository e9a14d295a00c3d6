"""PyTorch's own operator samples, from its OpInfo database, as modules."""

import copy
import functools
import itertools
import re
import warnings

import numpy as np
import torch
from torch.utils import _pytree as pytree

TOLERANCE = 1e-4  # of the largest value
_SAMPLES_READ = 64  # of each entry, since a few have thousands
_LARGEST = 1 << 18  # elements of an operand, so that a few tiles hold many samples
# Their results are random, or are whatever was in memory.
_UNDETERMINED = re.compile(
    r"empty|rand|dropout(?!_backward)|normal(?!ize)|bernoulli|cauchy|^exponential|geometric|multinomial|uniform|rrelu"
    r"|fractional_max_pool|lowrank|multi_head_attention_forward|jiterator"
)


@functools.cache
def entries():
    """By name, those that run on a CPU in float32 or int32, and whose results are determined."""
    from torch.testing._internal.common_methods_invocations import op_db

    determined = (entry for entry in op_db if not _UNDETERMINED.search(entry.name))
    return {entry.full_name: entry for entry in determined if dtype_for(entry)}


def dtype_for(entry):
    supported = entry.supported_dtypes("cpu")
    return next((dtype for dtype in (torch.float32, torch.int32, torch.int64) if dtype in supported), None)


def tensors_in(value):
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


class Sample(torch.nn.Module):
    """One call of an operator. Its `forward` takes all the call's tensors, so that none is a constant."""

    def __init__(self, entry, sample):
        super().__init__()
        self.function = entry.op
        leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.arguments = lambda: (leaves, structure)

    @property
    def tensors(self):
        return [copy.deepcopy(tensor.detach()) for tensor in tensors_in(self.arguments()[0])]

    def forward(self, tensors):
        leaves, structure = self.arguments()
        given = iter(tensors)
        args, kwargs = structure.unflatten([next(given) if isinstance(x, torch.Tensor) else x for x in leaves])
        results = [result for result in tensors_in(self.function(*args, **kwargs)) if result.numel()]
        return [torch.view_as_real(result.resolve_conj()) if result.is_complex() else result for result in results]


def _is_modest(tensors):
    return tensors and all(0 < tensor.numel() <= _LARGEST for tensor in tensors)


def samples_of(name, count, dtype=None):
    """Up to `count`, spread evenly from the last back, among those that read and give tensors, none of them empty."""
    entry = entries()[name]
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        drawn = itertools.islice(entry.sample_inputs("cpu", dtype or dtype_for(entry)), _SAMPLES_READ)
        samples = [Sample(entry, sample) for sample in drawn if not sample.kwargs.get("dropout_p")]
        samples = [x for x in samples if _is_modest(x.tensors) and x(x.tensors)]
    return samples[:: -max(1, -(-len(samples) // count))]


class Batch(torch.nn.ModuleDict):
    """Several samples by name. They share a graph, since an export and a build cost more than an operator."""

    def forward(self, **tensors):
        return {f"{name}_gives": self[name](given) for name, given in tensors.items()}

    def arguments(self):
        return {name: sample.tensors for name, sample in self.items()}

    def inputs(self):
        return {f"{name}_{n}": x.numpy() for name, tensors in self.arguments().items() for n, x in enumerate(tensors)}

    def mismatches(self, outputs):
        """The names of the outputs that are not as PyTorch's."""
        with warnings.catch_warnings(action="ignore"):
            results = self(**self.arguments())
        expected = {f"{name}_{n}": x for name, tensors in results.items() for n, x in enumerate(tensors)}
        assert set(outputs) == set(expected)
        return [name for name, tensor in expected.items() if not matches(outputs[name], tensor)]


def batch_of(names, count, dtype=None):
    numbered = ((name, *pair) for name in names for pair in enumerate(samples_of(name, count, dtype)))
    return Batch({f"{name.replace('.', '/')}:{number}": sample for name, number, sample in numbered})


def matches(actual, tensor):
    expected = (tensor.double() if tensor.is_floating_point() else tensor).detach().numpy()
    if actual.shape != expected.shape or (actual.dtype.kind == "f") != (expected.dtype.kind == "f"):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    is_finite = np.isfinite(expected)
    tolerance = TOLERANCE * np.abs(expected[is_finite]).max(initial=0)
    is_close = np.all(np.abs(actual[is_finite] - expected[is_finite]) <= tolerance)
    return is_close and np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True)
