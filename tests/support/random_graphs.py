"""Seeded random graphs, each with the results that it must give.

A graph is a chain of steps. A step is a function of `(xp, x)`, where `xp` is either the NumPy model or `Traced`,
which builds the graph. Most steps work on small whole numbers, so that the model's result is exactly right.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy_model import Model, TooLargeError

import ipuflow as ipu

SIZES = [1, 2, 3, 5, 6, 7, 15, 16, 17, 33, 70]
DTYPES = ["float16", "float16", "float32", "int32"]
MOST_LINES = 500  # of 16 elements along the last axis, which is how tensors are padded
MOST_AXES = 5
MOST_NESTING = 2
LARGEST_OPERAND = 30  # so that any one step stays exact
CALLS = 2


class Leaf(NamedTuple):
    kind: str  # "input", "parameter", "state" or "zeroed state"
    values: list  # for each call


class Traced:
    """The model's methods, on tensors."""

    def __init__(self, leaves):
        self.graph = ipu.Graph()
        self.tensors = {name: self.declare(name, leaf.kind, leaf.values[0]) for name, leaf in leaves.items()}

    def declare(self, name, kind, array):
        if kind == "input":
            return self.graph.input(name, array.shape, array.dtype)
        if kind == "parameter":
            return self.graph.parameter(name, array)
        return self.graph.state(name, array.shape, array.dtype, array if kind == "state" else None)

    def __getattr__(self, name):
        return getattr(self.graph if hasattr(self.graph, name) else ipu.ops, name)

    def leaf(self, name):
        return self.tensors[name]

    def update(self, name, value):
        self.graph.update(self.tensors[name], value)

    def real(self, x, dtype):
        return x.astype(dtype)


def has_room(shape):
    return len(shape) <= MOST_AXES and math.prod(shape[:-1]) * math.ceil(shape[-1] / 16) <= MOST_LINES


def require_room(shape):
    if not has_room(shape):
        raise TooLargeError


def reduce_range(xp, x):
    return ((x.astype("int32") & 7) - 3).astype(x.dtype)


def chained(steps):
    def chain(xp, x):
        for step in steps:
            x = step(xp, x)
        return x

    return chain


class RandomGraph:
    """`inputs` and `expected` have a dict for each call.

    The outputs "y" and "z" are exact. Some graphs also have "real", which is rounded, and "stepped", which is a step
    function of that and so has no one right value. `length` cuts the chain short, to shrink a failure.
    """

    def __init__(self, rng, length=None):
        self.rng = rng
        self.leaves = {}
        self.nesting = 0
        self.first = self.leaf(self.shape(), self.choose(DTYPES))
        self.steps = []
        self.tapped = 0  # how many steps come before the output "z"
        self.ending = None
        planned = int(rng.integers(1, 5))
        for _ in range(planned if length is None else min(planned, length)):
            self.extend()
        self.tapped = int(rng.integers(len(self.steps) + 1))
        if length is None and rng.random() < 0.3:
            self.ending = self.real_ending(self.results()[0]["y"])

        traced = Traced(self.leaves)
        for name, tensor in self.program(traced).items():
            traced.graph.output(name, tensor)
        self.graph = traced.graph
        self.expected = self.results()
        self.inputs = [self.values(["input"], call) for call in range(CALLS)]
        self.parameters = self.values(["parameter", "state"], 0)
        self.has_state = bool(self.values(["state", "zeroed state"], 0))

    def program(self, xp):
        values = [self.first(xp)]
        for step in self.steps:
            values.append(step(xp, values[-1]))
        outputs = {"y": values[-1], "z": values[self.tapped]}
        return outputs | (self.ending(xp, values[-1]) if self.ending else {})

    def values(self, kinds, call):
        return {name: leaf.values[call] for name, leaf in self.leaves.items() if leaf.kind in kinds}

    def results(self):
        results, states = [], {}
        for call in range(CALLS):
            model = Model({name: leaf.values[call] for name, leaf in self.leaves.items()} | states)
            results.append({name: np.asarray(array) for name, array in self.program(model).items()})
            states |= model.updates
        return results

    def extend(self):
        """Add a step that is exact in every call."""
        example = self.results()[0]["y"]
        steps, leaves = self.steps, self.leaves
        while True:
            self.leaves = dict(leaves)
            self.nesting = 0
            try:
                step, _ = self.step(example)
                self.steps = [*steps, step]
                if max(np.abs(outputs["y"]).max() for outputs in self.results()) > LARGEST_OPERAND:
                    self.steps = [*steps, chained([step, reduce_range])]
            except TooLargeError:
                continue
            return

    # Choices

    def choose(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def shape(self):
        batch = self.rng.integers(1, 4, self.rng.integers(0, 3)).tolist()
        shape = (*batch, *(self.choose(SIZES) for _ in range(self.rng.integers(1, 3))))
        return shape if has_room(shape) else self.shape()

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def whole_numbers(self, shape, dtype, limits=(-2, 3)):
        return np.asarray(self.rng.integers(*limits, shape)).astype(dtype)

    def declared(self, kind, draw):
        name = f"t{len(self.leaves)}"
        first = draw()
        self.leaves[name] = Leaf(kind, [first, *(draw() if kind == "input" else first for _ in range(CALLS - 1))])
        return name

    def leaf(self, shape, dtype, limits=(-2, 3)):
        """A function of `xp`. Some leaves are computed, so that they already lie somewhere on the tiles."""
        kind = self.choose(["input", "parameter"])
        name = self.declared(kind, partial(self.whole_numbers, shape, dtype, limits))
        if self.chance(0.2):
            return lambda xp: xp.maximum(xp.leaf(name), xp.leaf(name))
        return lambda xp: xp.leaf(name)

    def broadcast_leaf(self, x, dtype=None):
        shape = tuple(size if self.chance(0.6) else 1 for size in x.shape)[self.rng.integers(0, 3) :]
        return self.leaf(shape, dtype or x.dtype, (0, 2) if dtype == "bool" else (-2, 3))

    def names_of_steps(self):
        names = [name for name in dir(self) if name.startswith("step_")]
        if self.nesting < MOST_NESTING:
            names += [name for name in dir(self) if name.startswith("nest_")]
        return [*names, "state"] if self.nesting == 0 else names

    def step(self, x):
        """Any step, and what it makes of the example `x`."""
        step = getattr(self, self.choose(self.names_of_steps()))(x)
        result = step(Model({name: leaf.values[0] for name, leaf in self.leaves.items()}), x)
        require_room(result.shape)
        return step, result

    def body(self, x):
        """One or two steps, and then whatever gives the shape, the dtype and the range of `x` again."""
        self.nesting += 1
        steps, result = [], x
        for _ in range(self.rng.integers(1, 3)):
            step, result = self.step(result)
            steps += [step, reduce_range]
            result = reduce_range(np, result)
        self.nesting -= 1
        if result.shape != x.shape:
            positions = np.arange(x.size).reshape(x.shape) % result.size
            steps.append(lambda xp, y: xp.take(y, positions))
        return chained([*steps, lambda xp, y: y.astype(x.dtype)])

    def combination(self):
        return self.choose(
            [
                lambda xp, a, b: a + b,
                lambda xp, a, b: a * b - a,
                lambda xp, a, b: xp.where(a > b, a, xp.abs(b) + 1),
                lambda xp, a, b: xp.maximum(b, -a),
                lambda xp, a, b: xp.minimum(xp.square(b), a),
                lambda xp, a, b: xp.where((a != b) & ~(a <= 0), b, xp.clip(a, -1, 2)),
                lambda xp, a, b: b - ((a == b) ^ (a >= 1)).astype(a.dtype),
            ]
        )

    # Steps

    def step_elementwise(self, x):
        combine, other = self.combination(), self.broadcast_leaf(x)
        return lambda xp, x: combine(xp, x, other(xp))

    def step_division(self, x):
        other = self.broadcast_leaf(x)
        divide = self.choose([lambda a, b: a // b, lambda a, b: a % b])
        return lambda xp, x: divide(x, other(xp) * 2 + 1)

    def step_cast(self, x):
        dtype = self.choose(DTYPES)
        return lambda xp, x: x.astype(dtype)

    def step_mask(self, x):
        """A view or a reduction of bools."""
        mask, axis = self.broadcast_leaf(x, "bool"), self.axis(x)
        change = self.choose(
            [
                lambda xp, bools: bools[::-1],
                lambda xp, bools: bools.T.reshape(x.shape),
                lambda xp, bools: xp.max(bools, axis, keepdims=True),
                lambda xp, bools: xp.min(bools, axis, keepdims=True),
            ]
        )
        return lambda xp, x: xp.where(change(xp, (x > 0) | mask(xp)), x, 1 - x)

    def step_count(self, x):
        axis = self.axis(x)
        shape = (x.shape[axis], *[1] * (x.ndim - 1 - axis))

        def step(xp, x):
            counted = np.arange(shape[0]) if isinstance(xp, Model) else xp.arange(xp.graph, shape[0])
            return x + counted.reshape(shape).astype(x.dtype)

        return step

    def step_product(self, x):
        dtype = "float32" if x.dtype == np.int32 else x.dtype
        partials = self.choose(["float32", "float16"]) if dtype == np.float16 else "float32"
        size = self.choose(SIZES)
        batch = tuple(extent if self.chance(0.5) else 1 for extent in x.shape[:-2])[self.rng.integers(0, 3) :]
        if x.ndim < 2 or self.chance(0.5):
            right = self.leaf((*batch, x.shape[-1], size), dtype)
            return lambda xp, x: xp.matmul(x.astype(dtype), right(xp), partials=partials)
        if self.chance(0.5):
            return lambda xp, x: xp.matmul(x.astype(dtype), x.astype(dtype), transpose_b=True, partials=partials)
        left = self.leaf((x.shape[-2], size), dtype)
        return lambda xp, x: xp.matmul(left(xp), x.astype(dtype), transpose_a=True, partials=partials)

    def step_dense_layers(self, x):
        """Products that share an operand, with biases, which the compiler may join."""
        dtype = "float32" if x.dtype == np.int32 else x.dtype
        size = self.choose(SIZES)
        layers = [(self.leaf((x.shape[-1], size), dtype), self.leaf((size,), dtype)) for _ in range(2)]

        def step(xp, x):
            x = x.astype(dtype)
            first, second = (xp.matmul(x, weights(xp)) + bias(xp) for weights, bias in layers)
            return xp.maximum(first, second)

        return step

    def step_transpose(self, x):
        axes = self.rng.permutation(x.ndim).tolist()
        return lambda xp, x: xp.transpose(x, axes)

    def step_reshape(self, x):
        size = self.choose([factor for factor in range(1, 71) if x.size % factor == 0])
        shape = self.choose([(size, -1), (-1, size), (-1,), (size, 1, -1), (-1, x.shape[-1])])
        return lambda xp, x: x.reshape(shape)

    def step_slice(self, x):
        starts = [self.choose([None, int(self.rng.integers(size))]) for size in x.shape]
        key = [slice(start, None, self.choose([1, 1, 2, -1, -3])) for start in starts]
        if x.ndim > 1 and self.chance(0.3):
            axis = self.axis(x)
            key[axis] = int(self.rng.integers(-x.shape[axis], x.shape[axis]))
        return lambda xp, x: x[tuple(key)]

    def step_broadcast(self, x):
        place, size = int(self.rng.integers(x.ndim + 1)), self.choose([2, 3, 17])
        before, after = x.shape[:place], x.shape[place:]
        return lambda xp, x: xp.broadcast_to(x.reshape(*before, 1, *after), (*before, size, *after))

    def step_pad(self, x):
        widths = self.rng.integers(0, 3, (x.ndim, 2)).tolist()
        how = self.choose([{"constant_values": 1}, {}, {"mode": "edge"}, {"mode": "reflect"}, {"mode": "wrap"}])
        return lambda xp, x: xp.pad(x, widths, **how)

    def step_join(self, x):
        axis = self.axis(x)
        if self.chance(0.3):
            return lambda xp, x: xp.stack([x, -x], axis + 1)
        other = self.leaf((*x.shape[:axis], self.choose(SIZES), *x.shape[axis + 1 :]), x.dtype)
        return lambda xp, x: xp.concatenate([x, other(xp), x], axis)

    def step_reduce(self, x):
        name, axes = self.choose(["sum", "sum", "max", "min"]), tuple({self.axis(x), self.axis(x)})
        if self.chance(0.5):
            return lambda xp, x: x - getattr(xp, name)(x, axes, keepdims=True)
        return lambda xp, x: getattr(xp, name)(x, axes, keepdims=len(axes) == x.ndim)

    def step_along_an_axis(self, x):
        axis = self.axis(x)
        if self.chance(0.5):
            return lambda xp, x: xp.argmax(x, axis, keepdims=True)
        return lambda xp, x: xp.cumsum(x, axis)

    def step_take(self, x):
        axis, shape = self.axis(x), self.choose([(self.choose(SIZES),), (2, 3)])
        limits = (-x.shape[axis], x.shape[axis])
        if self.chance(0.3):
            known = self.rng.integers(*limits, shape)
            return lambda xp, x: xp.take(x, known, axis)
        indices = self.leaf(shape, "int32", limits)
        return lambda xp, x: xp.take(x, indices(xp), axis)

    def step_scatter(self, x):
        axis, count = self.axis(x), self.choose([1, 5, 17, 300 if x.size < 100 else 2])
        indices = self.leaf((count,), "int32", (-x.shape[axis], x.shape[axis]))
        require_room((*x.shape[:axis], count, *x.shape[axis + 1 :]))
        updates = self.leaf((*x.shape[:axis], count, *x.shape[axis + 1 :]), x.dtype)
        return lambda xp, x: xp.scatter_add(x, indices(xp), updates(xp), axis)

    def step_window(self, x):
        axis = self.axis(x)
        size = int(self.rng.integers(1, x.shape[axis] + 1))
        source, target = (self.leaf((), "int32", (0, x.shape[axis] - size + 1)) for _ in range(2))
        if self.chance(0.3):
            return lambda xp, x: xp.dynamic_slice(x, source(xp), size, axis)
        return lambda xp, x: xp.dynamic_update(x, -xp.dynamic_slice(x, source(xp), size, axis), target(xp), axis)

    def state(self, x):
        kind = self.choose(["state", "zeroed state"])
        limits = (-2, 3) if kind == "state" else (0, 1)
        name = self.declared(kind, partial(self.whole_numbers, x.shape, x.dtype, limits))
        renew = self.choose([lambda old, x: old + x, lambda old, x: x, lambda old, x: old[::-1] - x])

        def step(xp, x):
            xp.update(name, renew(xp.leaf(name), x))
            return x - xp.leaf(name)

        return step

    # Steps that hold others

    def nest_residual(self, x):
        body, combine = self.body(x), self.combination()
        return lambda xp, x: combine(xp, x, body(xp, x))

    def nest_repeat(self, x):
        count, body = int(self.rng.integers(1, 4)), self.body(x)
        shape = x.shape[self.rng.integers(x.ndim) :]
        terms = [self.leaf(shape, x.dtype) for _ in range(count)]
        outputs = self.choose([lambda new, old, first: [new, old], lambda new, old, first: [first, new]])

        def step(xp, x):
            def one_pass(a, b, first, term):
                return outputs(body(xp, b + term), a, first)

            a, b = xp.repeat(count, one_pass, [x, x], [x], [[term(xp) for term in terms]])
            return a - b

        return step

    def nest_scan(self, x):
        """Over the rows of `x` and of a leaf. The rows of a vector are scalars, and the body is given them an axis."""
        row = np.atleast_1d(x[0])
        body, combine = self.body(row), self.combination()
        other = self.leaf(x.shape[: self.rng.integers(1, x.ndim + 1)], x.dtype)
        keeps_rows = self.chance(0.7)

        def step(xp, x):
            def one_pass(total, current, term):
                new = reduce_range(xp, combine(xp, body(xp, total + current), xp.max(term)))
                return [new], [(new - total).reshape(current.shape), current]

            (total,), (changes, rows) = xp.scan(one_pass, [x[-1].reshape(row.shape)], [x, other(xp)])
            return changes[::-1] + rows + total if keeps_rows else total

        return step

    def nest_call(self, x):
        body = self.body(x)

        def step(xp, x):
            first, second = xp.call(lambda y: [body(xp, y), -y], x)
            return first - second

        return step

    def nest_layers(self, x):
        """Layers that differ only in their parameters, which the compiler may roll into a loop."""
        body = self.body(x)
        count = self.choose([2, 12]) if self.nesting == 0 else 2
        biases = [self.declared("parameter", partial(self.whole_numbers, x.shape[-1:], x.dtype)) for _ in range(count)]
        return chained([lambda xp, x, name=name: body(xp, x + xp.leaf(name)) for name in biases])

    def nest_while(self, x):
        count, body = self.leaf((), "int32", (0, 4)), self.body(x)

        def step(xp, x):
            def one_pass(left, y):
                return [left - 1, body(xp, y) + left.astype(x.dtype)]

            return xp.while_loop(lambda left, y: left > 0, one_pass, [count(xp), x])[1]

        return step

    def nest_cond(self, x):
        flag, then = self.leaf((), "int32", (0, 2)), self.body(x)
        otherwise = self.body(x) if self.chance(0.5) else chained([])
        return lambda xp, x: xp.cond(flag(xp) == 1, lambda y: [then(xp, y)], lambda y: [otherwise(xp, x)], [x])[0]

    # Real numbers

    def real_leaf(self, shape, dtype, scale=1.0):
        kind = self.choose(["input", "parameter"])
        name = self.declared(kind, lambda: (scale * self.rng.standard_normal(shape)).astype(dtype))
        return lambda xp: xp.real(xp.leaf(name), dtype)

    def real_step(self, shape, dtype):
        """None of these magnifies an error by much."""
        axis, causal = int(self.rng.integers(len(shape))), self.chance(0.5)
        steps = [
            lambda xp, x: xp.tanh(x) * xp.sigmoid(x),
            lambda xp, x: xp.gelu(x),
            lambda xp, x: xp.silu(x) - xp.erf(x),
            lambda xp, x: xp.sin(x) + xp.cos(x),
            lambda xp, x: xp.log(1 + xp.exp(-xp.abs(x))),
            lambda xp, x: x / xp.sqrt(x * x + 1),
            lambda xp, x: xp.power(xp.abs(x) + 1, -0.7),
            lambda xp, x: xp.softmax(x, axis),
            lambda xp, x: xp.layer_norm(x, eps=0.5),
            lambda xp, x: x - xp.mean(x, axis, keepdims=True),
        ]
        if shape[-1] <= max(SIZES) and self.chance(0.3):
            weights = self.real_leaf((shape[-1], shape[-1]), dtype, shape[-1] ** -0.5)
            partials = self.choose(["float32", dtype])
            return lambda xp, x: xp.matmul(x, weights(xp), partials=partials)
        if len(shape) > 1 and math.prod(shape) * shape[-2] < 50_000 and self.chance(0.2):
            return lambda xp, x: xp.attention(xp.tanh(x), xp.tanh(x)[..., ::-1], x, causal=causal)
        return self.choose(steps)

    def real_ending(self, x):
        dtype = self.choose(["float16", "float32"])
        offset = self.real_leaf(x.shape, dtype)
        chain = chained([self.real_step(x.shape, dtype) for _ in range(self.rng.integers(1, 4))])
        threshold = self.choose(
            [lambda xp, y: xp.argmax(y, -1), lambda xp, y: xp.floor(y * 64), lambda xp, y: y > y[..., :1]]
        )

        def ending(xp, x):
            real = chain(xp, xp.real(x, dtype) / 16 + offset(xp))
            return {"real": real, "stepped": threshold(xp, real)}

        return ending


def assert_right(outputs, expected):
    for name in ("y", "z"):
        np.testing.assert_array_equal(outputs[name], expected[name], name, strict=True)
    if "real" in expected:
        # Up to three steps of a few roundings each, on values of about 1 or the largest.
        allowed = 32 * np.finfo(outputs["real"].dtype).eps * max(1, np.abs(expected["real"]).max())
        np.testing.assert_allclose(outputs["real"], expected["real"], rtol=0, atol=allowed)
