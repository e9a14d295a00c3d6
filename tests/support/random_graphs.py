"""Random programs of mixed operators on small whole numbers, so that NumPy's result is exactly right."""

from functools import partial

import numpy as np

import ipuflow as ipu

SIZES = [1, 2, 5, 6, 7, 15, 16, 17, 33, 70]
DTYPES = ["float16", "float16", "float32", "int32"]
MOST_ELEMENTS = 40_000


class RandomGraph:
    """Each value is a tensor and its array. A move is one function that works on either, given `ops` or `np`."""

    def __init__(self, rng):
        self.rng, self.graph, self.inputs, self.parameters, self.expected = rng, ipu.Graph(), {}, {}, {}
        values = [self.leaf(self.shape(), self.choose(DTYPES))]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("move_")]
        for _ in range(rng.integers(2, 9)):
            value = values[-1] if rng.random() < 0.8 else self.choose(values)
            tensor, array = self.choose(moves)(value, value[1])
            if array.size <= MOST_ELEMENTS and array.ndim <= 5:
                is_large = np.abs(array).max() > 9
                values.append(self.both(lambda xp, x: x % 5 - 2, (tensor, array)) if is_large else (tensor, array))
        for name, (tensor, array) in (("y", values[-1]), ("z", self.choose(values))):
            self.graph.output(name, tensor)
            self.expected[name] = array

    def choose(self, choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self):
        batch = self.rng.integers(1, 4, self.rng.integers(0, 3)).tolist()
        return (*batch, *(self.choose(SIZES) for _ in range(self.rng.integers(1, 3))))

    def leaf(self, shape, dtype, limits=(-2, 3)):
        array = np.asarray(self.rng.integers(*limits, shape)).astype(dtype)
        name = f"t{len(self.inputs) + len(self.parameters)}"
        if self.rng.random() < 0.5:
            self.inputs[name], tensor = array, self.graph.input(name, shape, dtype)
        else:
            self.parameters[name], tensor = array, self.graph.parameter(name, array)
        return self.both(lambda xp, x: x * 1, (tensor, array)) if self.rng.random() < 0.3 else (tensor, array)

    def broadcast_leaf(self, x):
        shape = tuple(size if self.rng.random() < 0.6 else 1 for size in x.shape)[self.rng.integers(0, 3) :]
        return self.leaf(shape, x.dtype)

    @staticmethod
    def both(move, *values):
        tensor = move(ipu.ops, *(each[0] for each in values))
        exact = move(np, *(each[1].astype(np.float64 if each[1].dtype.kind == "f" else np.int64) for each in values))
        return tensor, np.asarray(np.clip(exact, -65504, 65504) if tensor.dtype == "f2" else exact).astype(tensor.dtype)

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def elementwise(self):
        return self.choose(
            [
                lambda xp, a, b: a + b,
                lambda xp, a, b: a * b - a,
                lambda xp, a, b: xp.where(a > b, a, xp.abs(b) + 1),
                lambda xp, a, b: xp.maximum(b, -a),
            ]
        )

    def move_elementwise(self, value, x):
        return self.both(self.elementwise(), value, self.broadcast_leaf(x))

    def move_cast(self, value, x):
        dtype = self.choose(DTYPES)
        return self.both(lambda xp, x: x.astype(dtype), value)

    def move_product(self, value, x):
        dtype, size = "float32" if x.dtype == "i4" else x.dtype, self.choose(SIZES)
        value = self.both(lambda xp, x: x.astype(dtype), value)
        batch = tuple(each if self.rng.random() < 0.5 else 1 for each in x.shape[:-2])[self.rng.integers(0, 3) :]
        if self.rng.random() < 0.5 or x.ndim < 2:
            return self.both(lambda xp, a, b: a @ b, value, self.leaf((*batch, x.shape[-1], size), dtype))
        if self.rng.random() < 0.5:
            return self.both(lambda xp, a: a @ a.transpose(*range(x.ndim - 2), -1, -2), value)
        return self.both(lambda xp, a, b: b.T @ a, value, self.leaf((x.shape[-2], size), dtype))

    def move_transpose(self, value, x):
        axes = self.rng.permutation(x.ndim).tolist()
        return self.both(lambda xp, x: xp.transpose(x, axes), value)

    def move_reshape(self, value, x):
        size = self.choose([each for each in range(1, 71) if x.size % each == 0])
        shape = self.choose([(size, -1), (-1, size), (-1,), (size, 1, -1), (-1, x.shape[-1])])
        return self.both(lambda xp, x: x.reshape(shape), value)

    def move_slice(self, value, x):
        key = tuple(
            slice(self.rng.integers(size) * self.choose([0, 1]), None, self.choose([1, 1, 2, -1])) for size in x.shape
        )
        return self.both(lambda xp, x: x[key], value)

    def move_join(self, value, x):
        axis, widths = self.axis(x), self.rng.integers(0, 3, (x.ndim, 2)).tolist()
        if self.rng.random() < 0.4:
            return self.both(lambda xp, x: xp.pad(x, widths, constant_values=1), value)
        other = self.leaf((*x.shape[:axis], self.choose(SIZES), *x.shape[axis + 1 :]), x.dtype)
        return self.both(lambda xp, a, b: xp.concatenate([a, b, a], axis), value, other)

    def move_reduce(self, value, x):
        name, axes = self.choose(["sum", "max", "min"]), tuple({self.axis(x), self.axis(x)})
        if self.rng.random() < 0.5:
            return self.both(lambda xp, x: x - getattr(xp, name)(x, axes, keepdims=True), value)
        return self.both(lambda xp, x: getattr(xp, name)(x, axes, keepdims=len(axes) == x.ndim), value)

    def move_scan(self, value, x):
        axis = self.axis(x)
        if self.rng.random() < 0.5:
            return self.both(lambda xp, x: xp.argmax(x, axis, keepdims=True), value)
        return self.both(lambda xp, x: xp.cumsum(x, axis), value)

    def move_take(self, value, x):
        axis = self.axis(x)
        indices = self.leaf((self.choose(SIZES),), "int32", (-x.shape[axis], x.shape[axis]))
        return self.both(lambda xp, x, indices: xp.take(x, indices, axis), value, indices)

    def move_update(self, value, x):
        axis = self.axis(x)
        size = int(self.rng.integers(1, x.shape[axis] + 1))
        start = self.leaf((), "int32", (0, x.shape[axis] - size + 1))
        window, updated = (slice(None),) * axis + (slice(int(start[1]), int(start[1]) + size),), x.copy()
        updated[window] = -x[window]
        part = ipu.ops.dynamic_slice(value[0], start[0], size, axis)
        return ipu.ops.dynamic_update(value[0], -part, start[0], axis), updated

    def move_loop(self, value, x):
        count, step, first = int(self.rng.integers(1, 4)), self.elementwise(), self.broadcast_leaf(x)
        terms = [first, *(self.leaf(first[1].shape, x.dtype) for _ in range(count - 1))]
        turn = self.choose([lambda xp, x: x, lambda xp, x: x[::-1], lambda xp, x: x - xp.max(x, -1, keepdims=True)])

        def body(xp, a, b, term):
            return [xp.clip(step(xp, turn(xp, b), term), -3, 3), a]

        tensors = self.graph.repeat(count, partial(body, ipu.ops), [value[0]] * 2, iterated=[[t for t, _ in terms]])
        arrays = [x, x]
        for _, term in terms:
            arrays = body(np, *arrays, term)
        return self.both(lambda xp, a, b: a - b, *zip(tensors, arrays, strict=True))

    def move_branch(self, value, x):
        flag, other = self.leaf((), "int32", (0, 2)), self.broadcast_leaf(x)
        (tensor,) = self.graph.cond(flag[0] == 1, lambda x: [x + other[0]], lambda x: [x], [value[0]])
        return tensor, x + other[1] if flag[1] else x
