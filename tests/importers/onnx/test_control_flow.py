"""If, Loop, Scan and sequences, against ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_allclose
from onnx_models import compared, with_onnx_runtime

import ipuflow as ipu

X = np.random.default_rng(0).standard_normal((5, 4), dtype=np.float32)

BRANCHES = """(float[5, 4] x) => (float[5, 4] y) <float zero = {0}> {
    total = ReduceSum<keepdims=0>(x)
    is_positive = Greater(total, zero)
    y = If(is_positive) <
        then_branch = a () => (float[5, 4] r) { r = Celu(x) },
        else_branch = b () => (float[5, 4] r) { s = Shape(x)  t = Neg(x)  r = Reshape(t, s) }>
}"""
# As TensorFlow writes a recurrent layer: the weights are carried round, and a carried counter ends the loop.
COUNTED = """(float[5, 4] x) => (float[4] h, float[5, 4] ys)
<int64 most = {9223372036854775807}, bool yes = {1},
 int32 zero = {0}, float[4] h0 = {0, 1, 0, 1}, int64[1] size = {4}> {
    unused, h, unused_too, ys = Loop(most, yes, zero, h0, size) <body = b
        (int64 i, bool c, int32 t, float[4] old, int64[1] kept)
        => (bool on, int32 next, float[4] new, int64[1] kept, float[4] row)
        <int32 one = {1}, int32 five = {5}> {
            taken = Gather(x, t)  shaped = Reshape(taken, kept)  sum = Add(old, shaped)  new = Tanh(sum)
            row = Neg(new)  next = Add(t, one)  on = Less(next, five)
        }>
}"""
UNTIL_SMALL = """(float[5, 4] x, int64 most) => (float[5, 4] y) <bool yes = {1}> {
    y = Loop(most, yes, x) <body = b (int64 i, bool c, float[5, 4] old) => (bool on, float[5, 4] new)
        <float half = {0.5}, float enough = {0.1}> {
            new = Mul(old, half)  top = ReduceMax<keepdims=0>(new)  on = Greater(top, enough)
        }>
}"""
GROWING = """(float[5, 4] x) => (float[N, 4] y, float[3, 4] sums) <int64 three = {3}, int64[1] zero = {0}> {
    y, sums = Loop(three, , x) <body = b (int64 i, bool c, float[M, 4] old) => (bool on, float[K, 4] new, float[4] sum)
        <int64[1] one = {1}> {
            on = Identity(c)  end = Add(i, one)  some = Slice(x, zero, end)  new = Concat<axis=0>(old, some)
            sum = ReduceSum<keepdims=0>(new, zero)
        }>
}"""
NEVER = """(float[5, 4] x) => (float[5, 4] y) <int64 none = {0}> {
    y = Loop(none, , x) <body = b (int64 i, bool c, float[5, 4] old) => (bool on, float[5, 4] new) {
        on = Identity(c)  new = Neg(old) }>
}"""
SCANNED = """(float[5, 4] x) => (float[5] last, float[5, 4] ys) <float[5] first = {1, 2, 3, 4, 5}> {
    last, ys = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
        body = b (float[5] old, float[5] column) => (float[5] new, float[5] y) <float zero = {0}> {
            top = ReduceMin<keepdims=0>(column)  is_positive = Greater(top, zero)
            new = If(is_positive) <then_branch = p () => (float[5] r) { r = Add(old, column) },
                                   else_branch = n () => (float[5] r) { r = Mul(old, column) }>
            y = Sin(new)
        }>(first, x)
}"""
# As PyTorch writes a list that a loop appends to.
LISTED = """(float[5, 4] x) => (float[4, 4] y, float[5, 1] last) <int64 three = {3}, int64 first = {0}> {
    rows = SplitToSequence<keepdims=0>(x)  others = SequenceErase(rows, first)  count = SequenceLength(others)
    none = SequenceEmpty()
    all = Loop(count, , none) <body = b (int64 i, bool c, seq(float) old) => (bool on, seq(float) new) {
        on = Identity(c)  row = SequenceAt(others, i)  y = Exp(row)  new = SequenceInsert(old, y, first)
    }>
    y = ConcatFromSequence<axis=-1, new_axis=1>(all)
    parts = SplitToSequence<axis=1>(x, three)  one = Sign(three)  last = SequenceAt(parts, one)
}"""
MODELS = {
    "lists": (LISTED, {"x": X}, set()),
    "a branch": (BRANCHES, {"x": X}, {"if"}),
    "the other branch": (BRANCHES, {"x": -X}, {"if"}),
    "a counter ends it": (COUNTED, {"x": X}, {"repeat"}),
    "data ends it": (UNTIL_SMALL, {"x": X, "most": np.array(100)}, {"while"}),
    "its limit ends it": (UNTIL_SMALL, {"x": X, "most": np.array(2)}, {"while"}),
    "shapes change": (GROWING, {"x": X}, set()),
    "no pass": (NEVER, {"x": X}, set()),
    "a scan": (SCANNED, {"x": X + 1}, {"repeat", "if"}),
}


def saved(path, text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> model {text}'), path)
    return path


@pytest.mark.parametrize("name", MODELS)
def test_it_stays_a_region_unless_import_settles_it(name, tmp_path):
    text, inputs, regions = MODELS[name]
    graph = compared(saved(tmp_path / "model.onnx", text), inputs)
    assert {node.op for node in graph.traced().computation.nodes} & {"if", "repeat", "while"} == regions


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_as_tile_code(dtype, tmp_path):
    merged = onnx.load(saved(tmp_path / "model.onnx", NEVER))
    merged.graph.Clear()
    inputs = {}
    expected = {}
    for name in ("a branch", "a counter ends it", "data ends it", "a scan"):
        text, given, _ = MODELS[name]
        path = saved(tmp_path / "model.onnx", text)
        merged.graph.MergeFrom(onnx.compose.add_prefix_graph(onnx.load(path).graph, name))
        inputs |= {name + key: array for key, array in given.items()}
        expected |= {name + key: array for key, array in with_onnx_runtime(path, given).items()}
    onnx.save(merged, path)
    result = ipu.Pipeline(ipu.from_onnx(path, dtype=dtype), inputs, tiles=2).run()
    for name, array in expected.items():
        assert_allclose(result.outputs[name], array, atol=2e-2 if dtype else 1e-5, rtol=1e-5, err_msg=name)
    assert result.check.passed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            BRANCHES.replace("r = Reshape(t, s)", "r = Transpose(t)"),
            r"If: its branches give float32\[5, 4\] and .*4, 5",
        ),
        (BRANCHES.replace("Celu", "Det").replace("Neg", "NonZero"), r'(?s)Det: .*"node 2/node 0".*NonZero: '),
        (UNTIL_SMALL.replace("Mul(old, half)", "Concat<axis=0>(old, old)"), r'a pass changes "x" from float32\[5, 4\]'),
        (
            COUNTED.replace("on = Less(next, five)", "top = ReduceMax(new)  on = IsNaN(top)"),
            "Loop: it stacks the results",
        ),
        (LISTED.replace("last = SequenceAt(parts, one)", "last = Identity(parts)"), "an output: it is not a tensor"),
        (LISTED.replace("Sign(three)", "Neg(three)"), r"SequenceAt: a sequence of 2 has no place \[-3\]"),
        (GROWING.replace("{3}", "{2000}").replace("Concat<axis=0>(old, some)", "Det(old)"), "Det: it is not supported"),
    ],
)
def test_what_has_no_fixed_shapes_is_refused(text, message, tmp_path):
    with pytest.raises(ipu.Error, match=message):
        ipu.from_onnx(saved(tmp_path / "model.onnx", text))
