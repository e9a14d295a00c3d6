"""What a graph means, in NumPy alone. It has the methods of `ipu.ops` and `ipu.Graph` that random graphs use."""

import math

import numpy as np

LARGEST_EXACT = 2048  # float16 holds every whole number up to here


class TooLargeError(Exception):
    """A value has left the range in which the chip's arithmetic is exact."""


def wide(x):
    return np.asarray(x, np.float64 if x.dtype.kind == "f" else np.int64)


def exactly(values, dtype):
    if np.abs(values).max() > LARGEST_EXACT:
        raise TooLargeError
    return np.asarray(values).astype("int32" if dtype == "bool" else dtype)


def window(axis, start, size):
    return (slice(None),) * axis + (slice(int(start), int(start) + size),)


class Model:
    """One call. `leaves` holds its inputs and parameters, and the states as it finds them."""

    def __init__(self, leaves):
        self.leaves = leaves
        self.updates = {}

    def __getattr__(self, name):
        return getattr(np, name)

    def leaf(self, name):
        return self.leaves[name]

    def update(self, name, value):
        self.updates[name] = value

    def real(self, x, dtype):
        """Real numbers are never rounded here."""
        return x.astype(np.float64)

    def sum(self, x, axis, keepdims):
        return exactly(wide(x).sum(axis, keepdims=keepdims), x.dtype)

    def cumsum(self, x, axis):
        return exactly(wide(x).cumsum(axis), x.dtype)

    def argmax(self, x, axis, keepdims=False):
        return np.argmax(x, axis, keepdims=keepdims).astype(np.int32)

    def matmul(self, a, b, transpose_a=False, transpose_b=False, partials="float32"):
        left = wide(a.mT if transpose_a else a)
        right = wide(b.mT if transpose_b else b)
        if a.dtype == np.float64:
            return left @ right
        if partials == "float16":
            exactly(np.abs(left) @ np.abs(right), a.dtype)
        return exactly(left @ right, a.dtype)

    def dynamic_slice(self, x, start, size, axis):
        return x[window(axis, start, size)]

    def dynamic_update(self, x, update, start, axis):
        result = x.copy()
        result[window(axis, start, update.shape[axis])] = update
        return result

    def scatter_add(self, x, indices, updates, axis):
        result = wide(x).copy()
        np.add.at(result, (slice(None),) * axis + (indices,), updates)
        return exactly(result, x.dtype)

    def repeat(self, count, body, carried, invariant=(), iterated=()):
        for number in range(count):
            carried = body(*carried, *invariant, *(sequence[number] for sequence in iterated))
        return carried

    def while_loop(self, condition, body, carried):
        while condition(*carried):
            carried = body(*carried)
        return carried

    def cond(self, predicate, then, otherwise, operands):
        return then(*operands) if predicate else otherwise(*operands)

    def call(self, function, *arguments):
        return function(*arguments)

    def scan(self, body, carried, xs):
        stacked = []
        for rows in zip(*xs, strict=True):
            carried, results = body(*carried, *rows)
            stacked.append(results)
        return carried, [np.stack(column) for column in zip(*stacked, strict=True)]

    def sigmoid(self, x):
        return 1 / (1 + np.exp(-x))

    def silu(self, x):
        return x * self.sigmoid(x)

    def erf(self, x):
        return np.vectorize(math.erf)(x)

    def gelu(self, x):
        return x * (1 + self.erf(x / math.sqrt(2))) / 2

    def softmax(self, x, axis):
        weights = np.exp(x - x.max(axis, keepdims=True))
        return weights / weights.sum(axis, keepdims=True)

    def layer_norm(self, x, eps):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)

    def attention(self, q, k, v, causal):
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        if causal:
            scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
        return self.softmax(scores, -1) @ v
