"""Single ONNX nodes with seeded random shapes, attributes and values, edge indices and extreme integers included."""

import zlib
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx_random_layers import MAKERS
from onnx_random_quantized import QUANTIZED_MAKERS

from ipuflow.importers.onnx.rules import RULES

INT32 = np.iinfo(np.int32)
INT64 = np.iinfo(np.int64)
_TYPE_NAMES = {"float": "float32", "double": "float64"}
_DRAWN_TYPES = ("float32", "float16", "float64", "bool", "int8", "uint8", "int16", "int32", "int64", "uint32")


def is_current(operator, opset):
    """Whether that opset has it. The early GroupNormalization is deprecated, but exporters wrote it."""
    if not onnx.defs.has(operator, opset):
        return False
    return operator == "GroupNormalization" or not onnx.defs.get_schema(operator, opset).deprecated


class Case(NamedTuple):
    operator: str
    opset: int
    inputs: list  # an array for each, or None for one that is left out
    attributes: dict
    results: int

    def model(self, folded):
        """The model and its inputs' values. With `folded`, every input is an initializer."""
        known = RULES[self.operator].known if self.operator in RULES else range(len(self.inputs))
        graph = onnx.GraphProto(name="random")
        names, given = [], {}
        for position, array in enumerate(self.inputs):
            names.append(name := "" if array is None else f"x{position}")
            if name and (folded or position in known):
                graph.initializer.append(numpy_helper.from_array(array, name))
            elif name:
                element = helper.np_dtype_to_tensor_dtype(array.dtype)
                graph.input.append(helper.make_tensor_value_info(name, element, array.shape))
                given[name] = array
        outputs = [f"y{position}" for position in range(self.results)]
        graph.node.append(helper.make_node(self.operator, names, outputs, **self.attributes))
        graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10), given


class _Draw:
    """The random choices for one node."""

    def __init__(self, operator, seed, opset):
        self.rng = np.random.default_rng([zlib.crc32(operator.encode()), seed, opset or 0])
        self.opset = opset or self.one(*(opset for opset in range(7, 27) if is_current(operator, opset)))
        self.schema = onnx.defs.get_schema(operator, self.opset)
        self.dtype = self.type_of_input(0)
        self.inputs, self.attributes, self.results = [], {}, 1

    def type_of_input(self, position):
        names = {name.removeprefix("tensor(").rstrip(")") for name in self.schema.inputs[position].types}
        allowed = sorted({_TYPE_NAMES.get(name, name) for name in names} & set(_DRAWN_TYPES))
        return self.one(*allowed, *[name for name in allowed if name in ("float32", "int32", "int64")] * 2)

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def number(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def numbers(self, count, least, most):
        return [self.number(least, most) for _ in range(count)]

    def shape(self, least=0, most=3):
        return self.numbers(self.number(least, most), 1, 4)

    def smaller(self, shape):
        """A shape that broadcasts to this one."""
        return [self.one(1, size, size) for size in shape[self.number(0, len(shape)) :]]

    def axis(self, rank):
        return self.number(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank, least=1):
        chosen = self.rng.permutation(rank)[: self.number(least, rank)]
        return [int(axis) - self.one(0, rank if self.opset >= 11 else 0) for axis in chosen]

    def values(self, shape, dtype=None, extreme=True):
        """Floats are whole, halves or anything. Extreme integers are those at the edges of their type, or of int32."""
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind == "f":
            values = self.rng.standard_normal(shape) * 3
            return np.asarray(self.one(values, values, np.round(values * 2) / 2), dtype)
        least, most = max(np.iinfo(dtype).min, INT32.min), min(np.iinfo(dtype).max, INT32.max)
        values = self.rng.integers(max(least, -9), 10, shape)
        if extreme and self.one(False, True):
            edges = np.clip([least, least + 1, most, most - 1, 2**24 + 1, -(2**24) - 1, 123456789], least, most)
            values = np.where(self.rng.random(shape) < 0.5, self.rng.choice(edges, shape), values)
        return np.asarray(values, dtype)

    def add(self, shape, dtype=None, extreme=True):
        self.inputs.append(array := self.values(shape, dtype, extreme))
        return array

    def give(self, **choices):
        """Each of these, as the attribute or the input of that name, whichever this opset has. None leaves it out."""
        positions = {formal.name: position for position, formal in enumerate(self.schema.inputs)}
        for name, value in choices.items():
            if value is None:
                continue
            if name in self.schema.attributes:
                self.attributes[name] = value.item() if isinstance(value, np.ndarray) else value
            elif name in positions:
                self.inputs += [None] * (positions[name] + 1 - len(self.inputs))
                self.inputs[positions[name]] = value if isinstance(value, np.ndarray) else np.array(value, np.int64)

    def maybe(self, *choices):
        return self.one(None, *choices)


def _elementwise(draw):
    shape = draw.shape()
    count = draw.number(1, 3) if draw.schema.max_input > 3 else draw.schema.min_input
    draw.add(shape)
    for _ in range(count - 1):
        draw.add(draw.smaller(shape) if draw.opset >= 8 else shape)
    if draw.dtype == "float32" and draw.one(False, False, True):
        draw.inputs[0].flat[0] = draw.one(np.inf, -np.inf, np.nan, 1e-30, 100, -100)
    for name, attribute in draw.schema.attributes.items():
        if attribute.type == onnx.defs.OpSchema.AttrType.FLOAT:
            draw.give(**{name: draw.maybe(0.3, 1.5, -0.7)})
    draw.give(detect_negative=draw.maybe(0), detect_positive=draw.maybe(0), approximate=draw.maybe("tanh"))


def _division(draw):
    _elementwise(draw)
    divisor = draw.inputs[1]
    divisor[(divisor == 0) | (divisor == -1)] = 3  # x / 0 and the least integer / -1 are undefined
    draw.give(fmod=1 if divisor.dtype.kind == "f" else draw.maybe(1))


def _power(draw):
    base = draw.add(draw.shape(), extreme=False)
    exponent_type = draw.type_of_input(1) if draw.opset >= 12 else draw.dtype
    exponent = draw.rng.integers(0 if exponent_type[0] == "u" else -2, 5, draw.smaller(base.shape))
    if base.dtype.kind == "i":
        base[base == 0] = 1  # 0 to a negative power is no integer
        if exponent.max() <= 2:
            base.flat[0] = draw.one(4097, -46339, 1)
    elif "float" in exponent_type:
        exponent = exponent / draw.one(1, 2)
    elif exponent_type in ("int32", "int64") and draw.one(False, True):
        base[...] = np.sign(base) + (base == 0)
        exponent = exponent + 2**24
    draw.inputs.append(np.asarray(exponent, exponent_type))


def _where(draw):
    shape = draw.shape()
    draw.add(draw.smaller(shape), "bool")
    dtype = draw.type_of_input(1)
    draw.add(shape, dtype)
    draw.add(draw.smaller(shape), dtype)


def _clip(draw):
    draw.add(draw.shape())
    draw.give(min=draw.maybe(draw.values(())), max=draw.maybe(draw.values(())))


def _cast(draw):
    x = draw.add(draw.shape())
    target = np.dtype(draw.one(*_DRAWN_TYPES))
    if (x.dtype.kind == "f" and target.kind == "u") or (x.dtype.kind == "i" and target == np.uint32):
        x[...] = np.maximum(x, 0)
    if target == np.float16 and x.dtype.itemsize >= 4:
        x[...] = np.minimum(x, 60000) if x.dtype.kind == "u" else np.clip(x, -60000, 60000)
    if "to" in draw.schema.attributes:
        draw.give(to=helper.np_dtype_to_tensor_dtype(target))
    else:
        draw.add([2], target)


def _reduction(draw):
    x = draw.add(draw.shape(1), extreme=draw.schema.name in ("ReduceMax", "ReduceMin", "ReduceMean"))
    if x.dtype.kind == "i" and draw.schema.name in ("ReduceL1", "ReduceL2", "ReduceSum", "ReduceSumSquare"):
        x.flat[0] = 4097 if draw.schema.name in ("ReduceL2", "ReduceSumSquare") else 123456789
    if draw.schema.name == "ReduceLogSum":
        x[...] = abs(x) + 1
    draw.give(axes=draw.maybe(draw.axes(x.ndim)), keepdims=draw.maybe(0), noop_with_empty_axes=draw.maybe(1))


def _along_an_axis(draw):
    x = draw.add(draw.shape(2), extreme=not draw.schema.name.startswith("Cum"))
    axis = draw.axis(x.ndim)
    draw.give(axis=axis if draw.schema.name.startswith("Cum") else draw.maybe(axis), keepdims=draw.maybe(0))
    draw.give(select_last_index=draw.maybe(1), exclusive=draw.maybe(1), reverse=draw.maybe(1), p=draw.maybe(1))


def _reshape(draw):
    sizes = list(draw.add(draw.shape(1)).shape)
    draw.give(shape=draw.one([-1], [0, -1], sizes[::-1], [1, -1, sizes[-1]]))


def _flatten(draw):
    x = draw.add(draw.shape(1))
    draw.give(axis=draw.maybe(draw.axis(x.ndim), x.ndim))


def _squeeze(draw):
    shape = np.array(draw.shape(2, 4))
    shape[axes := draw.axes(len(shape))] = 1
    draw.add(shape)
    draw.give(axes=draw.maybe(axes, axes))


def _unsqueeze(draw):
    axes = draw.axes(rank := draw.number(1, 4))
    draw.add(draw.numbers(rank - len(axes), 1, 4))
    draw.give(axes=axes)


def _expand(draw):
    draw.add(draw.smaller(shape := draw.shape(1)))
    draw.give(shape=[draw.one(1, size) for size in shape])


def _transpose(draw):
    draw.give(perm=draw.maybe(draw.rng.permutation(draw.add(draw.shape(1, 4)).ndim).tolist()))


def _concat(draw):
    shape = draw.shape(1)
    draw.give(axis=(axis := draw.axis(len(shape))))
    for least in draw.one([1], [0, 1], [1, 0, 0]):
        shape[axis] = draw.number(least, 3)
        draw.add(shape)


def _split(draw):
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    draw.results = draw.number(1, 3)
    sizes = draw.maybe(draw.numbers(draw.results, 1, 3))
    shape[axis] = sum(sizes) if sizes else 3 * draw.results - draw.number(0, int(draw.opset >= 18))
    draw.add(shape)
    draw.give(axis=axis, split=sizes, num_outputs=None if sizes else draw.results)


def _slice(draw):
    x = draw.add(draw.shape(1))
    axes = draw.axes(x.ndim)
    steps = [draw.one(1, 2, -1, -2, 7, -(2**40)) if draw.opset >= 10 else 1 for _ in axes]
    starts, ends = [], []
    for axis, step in zip(axes, steps, strict=True):
        low = draw.one(0, 1, -x.shape[axis], -x.shape[axis] - 1, INT32.min, INT64.min)
        high = draw.one(-1, x.shape[axis] - 1, x.shape[axis], INT32.max, INT64.max)
        starts.append(low if step > 0 else draw.one(high, high, low))
        ends.append(high if step > 0 else low)
    draw.give(starts=starts, ends=ends, axes=axes, steps=steps)


def _tile(draw):
    draw.give(repeats=draw.numbers(draw.add(draw.shape(1)).ndim, 1, 3))


def _pad(draw):
    x = draw.add(draw.numbers(draw.number(1, 3), 3, 5))
    mode = draw.one("constant", "constant", "edge", "reflect", "wrap" if draw.opset >= 19 else "edge")
    axes = draw.maybe(draw.axes(x.ndim)) if draw.opset >= 18 else None
    limits = (-3, 4) if mode == "constant" else (-1, 1) if mode == "reflect" else (-1, 4)
    value = draw.maybe(draw.values(()))
    draw.give(pads=draw.numbers(2 * len(axes or x.shape), *limits), mode=mode, axes=axes)
    draw.give(value=value, constant_value=value)


def _triangle(draw):
    draw.add(draw.shape(2))
    draw.give(upper=draw.maybe(0), k=draw.maybe(draw.number(-5, 5), INT32.max, INT32.min))


def _blocks(draw):
    block = draw.number(1, 3)
    shape = [2, 2 * block**2, 2, 3] if draw.schema.name == "DepthToSpace" else [2, 2, 2 * block, 3 * block]
    draw.add(shape)
    draw.give(blocksize=block, mode=draw.maybe("CRD"))


def _indices(draw, size, shape):
    return np.asarray(draw.rng.integers(-size if draw.opset >= 11 else 0, size, shape), draw.type_of_input(1))


def _gather(draw):
    x = draw.add(draw.shape(1))
    draw.give(axis=(axis := draw.axis(x.ndim)))
    shape = draw.shape(0, 2) if draw.schema.name == "Gather" else [draw.number(1, size) for size in x.shape]
    draw.inputs.append(_indices(draw, x.shape[axis], shape))


def _gather_nd(draw):
    x = draw.add(draw.shape(2, 4))
    batch = draw.number(0, x.ndim - 1) if draw.opset >= 12 else 0
    shape = [*x.shape[:batch], *draw.shape(0, 2)]
    by_axis = [_indices(draw, size, shape) for size in x.shape[batch : draw.number(batch + 1, x.ndim)]]
    draw.inputs.append(np.stack(by_axis, -1))
    draw.give(batch_dims=batch)


def _dropout(draw):
    draw.add(draw.shape())
    draw.give(ratio=draw.maybe(np.array(0.3, np.float32)))
    draw.results = draw.number(1, 2) if draw.opset >= 12 else 1


def _matmul(draw):
    batch = draw.shape(0, 2)
    rows, inner, columns = draw.numbers(3, 1, 5)
    draw.add(draw.one([inner], [*draw.smaller(batch), rows, inner]), extreme=False)
    draw.add(draw.one([inner], [*draw.smaller(batch), inner, columns]), extreme=False)


def _gemm(draw):
    rows, inner, columns = draw.numbers(3, 1, 5)
    transposed_a, transposed_b = draw.numbers(2, 0, 1)
    draw.add([inner, rows] if transposed_a else [rows, inner], extreme=False)
    draw.add([columns, inner] if transposed_b else [inner, columns], extreme=False)
    if draw.opset < 11 or draw.one(False, True):
        draw.add(draw.smaller([rows, columns]), extreme=False)
    draw.give(transA=transposed_a, transB=transposed_b, alpha=draw.maybe(-0.5), beta=draw.maybe(0.0, 2.0))


def _einsum(draw):
    sizes = dict(zip("ijkB", draw.numbers(4, 1, 3), strict=True))
    dots = draw.one("", "...")
    terms = ["".join(draw.rng.permutation(list(sizes))[: draw.number(1, 3)]) for _ in range(draw.number(1, 3))]
    for term in terms:
        draw.add(
            [*[draw.one(1, 2) for _ in dots[:1]], *(draw.one(1, sizes[label], sizes[label]) for label in term)],
            extreme=False,
        )
    labels = draw.rng.permutation(sorted(set("".join(terms))))
    result = "".join(labels[: draw.number(0, len(labels))])
    draw.give(
        equation=",".join(dots + term for term in terms) + draw.one("", f"->{dots}{result}", f" -> {result}{dots}")
    )


def _window_attributes(draw, kernel):
    rank = len(kernel)
    draw.give(kernel_shape=kernel, strides=draw.maybe(strides := draw.numbers(rank, 1, 3)))
    if mode := draw.maybe(None, None, "SAME_UPPER", "SAME_LOWER", "VALID"):
        # Where a stride is well beyond its window, ONNX Runtime's pooling pads by less than nothing.
        draw.give(auto_pad=mode, strides=[min(stride, taps + 1) for stride, taps in zip(strides, kernel, strict=True)])
    else:
        draw.give(pads=draw.maybe([draw.number(0, taps - 1) for taps in kernel * 2]))
        draw.give(dilations=draw.maybe(draw.numbers(rank, 1, 2)), ceil_mode=draw.maybe(1))


def _convolution(draw):
    kernel = draw.numbers(draw.number(1, 3), 1, 3)
    groups, inputs, outputs = draw.numbers(3, 1, 2)
    draw.add([draw.number(1, 2), groups * inputs, *draw.numbers(len(kernel), 5, 7)])
    draw.add([groups * outputs, inputs, *kernel])
    if draw.one(False, True):
        draw.add([groups * outputs])
    draw.give(group=groups)
    _window_attributes(draw, kernel)


def _pool(draw):
    kernel = draw.numbers(draw.number(1, 3), 1, 3)
    draw.add([*draw.numbers(2, 1, 2), *draw.numbers(len(kernel), 5, 7)])
    draw.give(count_include_pad=draw.maybe(1), p=draw.maybe(1, 3), storage_order=draw.maybe(1))
    draw.results = draw.number(1, draw.schema.max_output)
    _window_attributes(draw, kernel)


def _resize(draw):
    draw.dtype = draw.one("float32", "float32", "int32", "uint8")
    x = draw.add([1, 2, draw.number(1, 5), draw.one(10, draw.number(1, 30))], extreme=False)
    blends = ["linear", "cubic"] if draw.opset >= 11 else ["linear"]
    modes = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    modes += ["half_pixel_symmetric"] if draw.opset >= 19 else ["tf_half_pixel_for_nn"] if draw.opset < 13 else []
    draw.give(mode=draw.maybe(*blends) if x.dtype.kind == "f" else None)  # a truncated blend may be 1 off either way
    if draw.attributes.get("mode") == "cubic":
        draw.give(cubic_coeff_a=draw.maybe(-0.5), exclude_outside=draw.maybe(1))
    draw.give(coordinate_transformation_mode=draw.maybe(*modes))
    draw.give(nearest_mode=draw.maybe("floor", "ceil", "round_prefer_ceil"))
    kept = [] if draw.opset >= 18 and draw.one(False, True) else [1, 2]
    if draw.opset < 13:
        draw.give(roi=np.zeros(0, np.float32), scales=np.zeros(0, np.float32))
    if draw.opset < 11 or draw.one(False, True):
        draw.give(scales=np.float32([*[1] * len(kept), draw.one(1, 1.1, 2), draw.one(0.6, 0.7, 0.9, 1.2, 1.7, 3)]))
    else:
        draw.give(sizes=[*kept, draw.number(1, 6), draw.number(1, 40)])
        draw.give(keep_aspect_ratio_policy=None if kept else draw.maybe("not_larger", "not_smaller"))
    draw.give(axes=None if kept else [2, 3])


def _layer_norm(draw):
    x = draw.add([*draw.shape(0, 2), 5])
    draw.give(axis=(axis := draw.axis(x.ndim)), epsilon=draw.maybe(0.5))
    for _ in range(draw.number(1, draw.schema.max_input - 1)):
        draw.add(draw.one(x.shape[axis:], draw.smaller(x.shape[axis:])))
    draw.results = draw.one(1, draw.schema.max_output)


def _channel_norm(draw):
    groups = draw.number(1, 3)
    channels = groups * 2
    draw.add([2, channels, *draw.numbers(2 if draw.schema.name == "LRN" else draw.number(1, 2), 2, 4)])
    is_by_group = draw.schema.name == "GroupNormalization" and draw.opset < 21
    for position in range(1, draw.schema.min_input):
        array = draw.add([groups if is_by_group else channels])
        if position == 4:
            array[...] = abs(array)  # a variance
    draw.give(num_groups=groups, epsilon=draw.maybe(0.5), size=draw.one(1, 3, 5))
    draw.give(alpha=draw.maybe(0.3), beta=draw.maybe(0.5), bias=draw.maybe(2.0))


_MAKERS = {
    _division: "Div Mod",
    _power: "Pow",
    _where: "Where",
    _clip: "Clip",
    _cast: "Cast CastLike",
    _reduction: " ".join(operator for operator in RULES if operator.startswith("Reduce")),
    _along_an_axis: "ArgMax ArgMin CumProd CumSum Hardmax LogSoftmax LpNormalization Softmax",
    _reshape: "Reshape",
    _flatten: "Flatten",
    _squeeze: "Squeeze",
    _unsqueeze: "Unsqueeze",
    _expand: "Expand",
    _transpose: "Transpose",
    _concat: "Concat",
    _split: "Split",
    _slice: "Slice",
    _tile: "Tile",
    _pad: "Pad",
    _triangle: "Trilu",
    _blocks: "DepthToSpace SpaceToDepth",
    _gather: "Gather GatherElements",
    _gather_nd: "GatherND",
    _dropout: "Dropout",
    _matmul: "MatMul",
    _gemm: "Gemm",
    _einsum: "Einsum",
    _convolution: "Conv",
    _pool: "AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool",
    _resize: "Resize",
    _layer_norm: "LayerNormalization RMSNormalization",
    _channel_norm: "BatchNormalization GroupNormalization InstanceNormalization LRN",
}
_MAKER_OF = {
    operator: maker
    for maker, operators in (_MAKERS | MAKERS | QUANTIZED_MAKERS).items()
    for operator in operators.split()
}


def random_case(operator, seed, opset=None):
    """In a random opset, unless one is given."""
    draw = _Draw(operator, seed, opset)
    _MAKER_OF.get(operator, _elementwise)(draw)
    return Case(operator, draw.opset, draw.inputs, draw.attributes, draw.results)
