"""More makers for `onnx_random_nodes`: of nodes that scatter, sort, recur, attend and sample.

Each takes a draw, and gives it inputs and attributes.
"""

import math

import numpy as np


def _integers(draw, least, end, shape=()):
    return np.asarray(draw.rng.integers(least, end, shape), np.int64)


def _small(draw, shape):
    draw.inputs.append(np.asarray(draw.values(shape) / 6, draw.dtype))


def _shift(draw):
    x = draw.add(draw.shape(), extreme=False)
    draw.inputs.append(_integers(draw, 0, 8, draw.smaller(x.shape)).astype(x.dtype))
    draw.give(direction=draw.one("LEFT", "RIGHT"))


def _reduction_of_scatter(draw):
    sums = ["add", "mul"] if draw.opset >= 16 and draw.dtype != "bool" else []
    extremes = ["max", "min"] if draw.opset >= 18 else []
    return draw.maybe(*sums, *extremes)


def _scatter_elements(draw):
    x = draw.add(draw.shape(1), extreme=False)
    axis = draw.axis(x.ndim)
    shape = [draw.number(1, size) for size in x.shape]
    draw.inputs.append(_integers(draw, -x.shape[axis] if draw.opset >= 11 else 0, x.shape[axis], shape))
    draw.add(shape, extreme=False)
    draw.give(axis=axis, reduction=_reduction_of_scatter(draw))


def _scatter_nd(draw):
    x = draw.add(draw.shape(1), extreme=False)
    sizes = x.shape[: draw.number(1, x.ndim)]
    reduction = _reduction_of_scatter(draw)
    places = draw.rng.choice(math.prod(sizes), draw.number(1, math.prod(sizes)), replace=bool(reduction))
    draw.inputs.append(np.stack(np.unravel_index(places, sizes), -1) - draw.one(0, np.array(sizes)))
    draw.add([len(places), *x.shape[len(sizes) :]], extreme=False)
    draw.give(reduction=reduction)


def _one_hot(draw):
    indices = _integers(draw, -7 if draw.opset >= 11 else 0, 7, draw.shape(1, 2))
    draw.inputs += [indices, np.array(5)]
    draw.add([2], draw.one("float32", "int64"))
    draw.give(axis=draw.maybe(draw.axis(indices.ndim + 1)))


def _top_k(draw):
    x = draw.add([*draw.shape(0, 2), 7])
    axis = draw.axis(x.ndim)
    count = draw.number(1, x.shape[axis])
    draw.give(axis=axis, k=count, K=[count], largest=draw.maybe(0))
    draw.results = 2


def _reverse_sequence(draw):
    x = draw.add(draw.shape(2))
    time = draw.number(0, 1)
    draw.give(
        time_axis=time, batch_axis=1 - time, sequence_lens=_integers(draw, 1, x.shape[time] + 1, x.shape[1 - time])
    )


def _eye(draw):
    draw.add(draw.shape(2, 2))
    draw.give(k=draw.maybe(draw.number(-4, 4)), dtype=draw.maybe(1, 7))


def _recurrent(draw):
    draw.dtype = "float32"
    name = draw.schema.name
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[name]
    steps, batch, features, width = draw.numbers(4, 1, 4)
    direction = draw.one("forward", "reverse", "bidirectional")
    both = 2 if direction == "bidirectional" else 1
    draw.add([steps, batch, features])
    _small(draw, [both, gates * width, features])
    _small(draw, [both, gates * width, width])
    draw.give(hidden_size=width, direction=direction, linear_before_reset=draw.maybe(1), clip=draw.maybe(None, 0.7))
    draw.give(B=draw.maybe(draw.values([both, 2 * gates * width])), P=draw.maybe(draw.values([both, 3 * width]) / 4))
    draw.give(sequence_lens=draw.maybe(_integers(draw, 1, steps + 1, batch).astype(np.int32)))
    draw.give(**{state: draw.maybe(draw.values([both, batch, width])) for state in ("initial_h", "initial_c")})
    if draw.one(False, True):
        others = [draw.one("Relu", "Softsign", "Tanh") for _ in range(functions - 1)]
        draw.give(activations=["HardSigmoid", *others] * both)
        draw.give(activation_alpha=[0.3] * both, activation_beta=[0.4] * both)
    draw.results = draw.schema.max_output


def _transposed_convolution(draw):
    rank = draw.number(1, 3)
    kernel = draw.numbers(rank, 2, 3)
    strides = draw.numbers(rank, 1, 2)
    groups, inputs, outputs = draw.numbers(3, 1, 2)
    x = draw.add([draw.number(1, 2), groups * inputs, *draw.numbers(rank, 2, 4)])
    draw.add([groups * inputs, outputs, *kernel])
    draw.give(B=draw.maybe(draw.values([groups * outputs])), group=groups, strides=strides)
    way = draw.one("pads", "pads", "auto_pad", "output_shape")
    if way == "pads":
        draw.give(pads=draw.numbers(2 * rank, 0, 1), dilations=draw.maybe(draw.numbers(rank, 1, 2)))
        draw.give(output_padding=draw.maybe([stride - 1 for stride in strides]))
    elif way == "auto_pad":
        draw.give(auto_pad=draw.one("SAME_UPPER", "SAME_LOWER", "VALID"))
    else:
        draw.give(output_shape=[size * stride for size, stride in zip(x.shape[2:], strides, strict=True)])


def _max_unpool(draw):
    x = draw.add([*draw.numbers(2, 1, 2), *draw.numbers(2, 1, 3)], "float32")
    draw.inputs.append(draw.rng.permutation(4 * x.size)[: x.size].reshape(x.shape))
    larger = [*x.shape[:2], 2 * x.shape[2] + 1, 2 * x.shape[3]]
    draw.give(kernel_shape=[2, 2], strides=[2, 2], output_shape=draw.maybe(larger))


def _columns(draw):
    rank = draw.number(2, 3)
    image, block, strides = draw.numbers(rank, 3, 5), draw.numbers(rank, 1, 3), draw.numbers(rank, 1, 2)
    pads = draw.numbers(2 * rank, 0, 1)
    stops = (np.array(image) + pads[:rank] + pads[rank:] - block) // strides + 1
    draw.add([2, 2 * math.prod(block), math.prod(stops)], "float32")
    draw.give(image_shape=image, block_shape=block, strides=strides, pads=pads)


def _upsample(draw):
    draw.add([1, 2, *draw.numbers(2, 1, 5)], "float32")
    scales = [1.0, 1.0, draw.one(1.0, 2.0, 1.5), draw.one(2.0, 3.0, 1.7)]
    draw.give(scales=scales if draw.opset < 9 else np.float32(scales), mode=draw.maybe("linear"))


def _grid_sample(draw):
    draw.add([2, 3, *draw.numbers(2, 2, 5)], "float32")
    draw.inputs.append(draw.rng.standard_normal([2, *draw.numbers(2, 1, 4), 2], dtype=np.float32))
    mode = draw.maybe("nearest", "cubic" if draw.opset >= 20 else "bicubic")
    draw.give(mode=mode, padding_mode=draw.maybe("border", "reflection"), align_corners=draw.maybe(1))


def _attention(draw):
    draw.dtype = "float32"
    batch, groups, group, tokens, keys, width = draw.numbers(6, 1, 3)
    past = draw.one(0, draw.number(1, 3))
    keys = tokens if past else keys  # otherwise ONNX Runtime lets a lone query see later keys
    is_joined = draw.one(False, True)
    for heads, count in ((groups * group, tokens), (groups, keys), (groups, keys)):
        _small(draw, [batch, count, heads * width] if is_joined else [batch, heads, count, width])
    if is_joined:
        draw.give(q_num_heads=groups * group, kv_num_heads=groups)
    mask = draw.values(
        [*draw.one([], [batch, 1], [1, groups * group]), tokens, past + keys], draw.one("bool", "float32")
    )
    mask[..., 0] = 1
    draw.give(attn_mask=draw.maybe(mask), is_causal=draw.maybe(1), scale=draw.maybe(0.3), softcap=draw.maybe(None, 2.0))
    if past:
        draw.give(**{name: draw.values([batch, groups, past, width]) for name in ("past_key", "past_value")})
        draw.results = 3


def _rotary_embedding(draw):
    batch, heads, tokens = draw.numbers(3, 1, 3)
    is_joined = draw.one(False, True)
    draw.add([batch, tokens, heads * 8] if is_joined else [batch, heads, tokens, 8])
    turned = draw.maybe(2, 4)
    positions = draw.maybe(_integers(draw, 0, 5, (batch, tokens)))
    for _ in range(2):
        _small(draw, [*([batch, tokens] if positions is None else [5]), (turned or 8) // 2])
    draw.give(position_ids=positions, rotary_embedding_dim=turned, interleaved=draw.maybe(1))
    draw.give(num_heads=heads if is_joined else None)


def _update_cache(draw):
    batch = draw.number(1, 2)
    draw.add([batch, 2, 6, 3])
    draw.add([batch, 2, 2, 3])
    mode = draw.maybe("circular")
    draw.give(write_indices=draw.maybe(_integers(draw, 0, 9 if mode else 5, batch)), mode=mode)


def _transform(draw):
    parts = draw.number(1, 2)
    draw.add([2, *draw.numbers(2, 2, 9), parts], "float32")
    inverse = draw.maybe(1)
    onesided = draw.maybe(1) if parts == (2 if inverse else 1) else None
    axis = draw.number(1, 2)
    # ONNX Runtime does not cut or pad half of a spectrum.
    length = 2 * draw.inputs[0].shape[axis] - draw.number(1, 2) if inverse and onesided else draw.number(2, 9)
    draw.give(axis=axis, inverse=inverse, onesided=onesided, dft_length=draw.maybe(length))


def _short_time_transform(draw):
    draw.add([2, draw.number(8, 20), *draw.one([], [1], [2])], "float32")
    size = draw.number(2, 8)
    draw.give(frame_step=draw.number(1, 4), window=draw.maybe(draw.values([size], "float32")), frame_length=size)
    draw.give(onesided=int(draw.inputs[0].shape[-1] != 2 and draw.one(False, True)))


MAKERS = {
    _shift: "BitShift",
    _scatter_elements: "Scatter ScatterElements",
    _scatter_nd: "ScatterND",
    _one_hot: "OneHot",
    _top_k: "TopK",
    _reverse_sequence: "ReverseSequence",
    _eye: "EyeLike",
    _recurrent: "RNN GRU LSTM",
    _transposed_convolution: "ConvTranspose",
    _max_unpool: "MaxUnpool",
    _columns: "Col2Im",
    _upsample: "Upsample",
    _grid_sample: "GridSample",
    _attention: "Attention",
    _rotary_embedding: "RotaryEmbedding",
    _update_cache: "TensorScatter",
    _transform: "DFT",
    _short_time_transform: "STFT",
}
