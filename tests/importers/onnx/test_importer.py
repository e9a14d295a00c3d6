"""What an imported graph means, evaluated with NumPy, against ONNX Runtime."""

import ast
import re

import ml_dtypes
import numpy as np
import onnx
import pytest
import scipy.special
from onnx import TensorProto, helper
from onnx_models import Builder, bert, bert_inputs, compared, cosines, operators, resnet, with_numpy, with_onnx_runtime

import ipuflow as ipu
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.host import INPUT
from ipuflow.passes.sequence import run_passes


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    "opset", [11, 13, 17, 20, *(pytest.param(n, marks=pytest.mark.slow) for n in (12, 14, 15, 16, 18, 19, 21))]
)
def test_bert_and_resnet_in_every_opset(path, rng, opset):
    found = operators(compared(bert(path, opset=opset), bert_inputs(rng, [9, 4], 9)))
    assert (found["layer_norm"], found["gelu"], found["attention"], found["erf"], found["softmax"]) == (5, 2, 2, 0, 0)
    compared(resnet(path, opset=opset), {"image": rng.standard_normal((2, 3, 16, 16), np.float32)})


def test_a_model_is_computed_in_its_own_types_unless_asked(path):
    b = Builder()
    b.save(path, {"y": b.Mul(b.Sub(b.input("x", [2]), np.float32([30000, 0])), np.float32([1, 1e12]))})
    y = with_numpy(ipu.from_onnx(path), {"x": np.float32([30001.5, 1e-9])})["y"]
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, [1.5, 1000], 1e-6)


@pytest.mark.parametrize(
    ("own", "dtype", "partials", "expected"),
    [
        ("float32", None, "float32", ("float32", "float32")),
        ("float64", None, "float32", ("float32", "float32")),
        ("float16", None, "float32", ("float16", "float32")),
        ("float16", None, "float16", ("float16", "float16")),
        ("float16", "float32", "float32", ("float32", "float32")),
        ("float32", np.float16, "float16", ("float16", "float16")),
    ],
)
def test_the_types_of_products_and_convolutions(path, own, dtype, partials, expected):
    b = Builder()
    image = b.Conv(b.input("x", [1, 2, 4, 4], own), b.normal(3, 2, 1, 1).astype(own))
    b.save(path, {"y": b.MatMul(image, b.normal(4, 5).astype(own))})
    nodes = ipu.from_onnx(path, dtype=dtype, partials=partials).traced().computation.nodes
    products = [node for node in nodes if node.has(Trait.PRODUCT)]
    assert [(nodes[node.inputs[0]].dtype, node.options.partials) for node in products] == [expected] * 2


def test_in_mixed_precision_a_mask_value_beyond_fp16_still_masks(path, rng):
    inputs = bert_inputs(rng, [9, 0], 9)
    graph = ipu.from_onnx(bert(path), {"input_ids": (2, 9)}, "float16")  # which fixes the other inputs' axes too
    ours, theirs = (run["last_hidden_state"] for run in (with_numpy(graph, inputs), with_onnx_runtime(path, inputs)))
    assert cosines(ours, theirs).min() > 0.9999


@pytest.mark.parametrize("opset", [11, 20])
def test_identical_layers_become_one_loop(path, opset):
    def computation(layers):
        return run_passes(ipu.from_onnx(bert(path, layers, opset=opset), {"input_ids": (1, 8)}).traced().computation)

    few, many = computation(3), computation(12)
    assert [node.options.count for node in many.nodes if node.op == "repeat"] == [12]
    assert sum(node.op != "parameter" for node in few.nodes) == sum(node.op != "parameter" for node in many.nodes)


def test_constants_shape_arithmetic_and_known_branches_leave_nothing_to_run(path):
    b = Builder()
    x = b.input("x", ["rows", 6])
    rows = b.Gather(b.Shape(x), 0)
    table = b.Unique(b.Cast(b.Range(0, rows, 1), to=TensorProto.FLOAT))  # Unique has no rule, and needs none here
    branches = {
        name: helper.make_graph(
            [helper.make_node(kind, [x], ["r"])], name, [], [helper.make_empty_tensor_value_info("r")]
        )
        for name, kind in (("then_branch", "Relu"), ("else_branch", "Neg"))
    }
    chosen = b.If(b.Greater(b.Size(b.If(b.Equal(rows, 4), **branches)), 100), **branches)
    b.NonZero(x)  # nothing reads it
    b.save(path, {"y": b.Add(chosen, b.Transpose(b.Expand(table, [6, 1])))})
    found = operators(compared(path, {"x": b.normal(4, 6)}))
    assert set(found) == {"entry", "input", "parameter", "negative", "add", "output"}


def test_dense_layers_that_read_one_value_are_one_product(path):
    b = Builder()
    x = b.input("x", [3, 5])
    plain = [b.MatMul(x, b.normal(5, width)) for width in (16, 32, 7)]
    biased = [b.Add(b.normal(16), b.MatMul(x, b.normal(5, 16))) for _ in range(2)]
    b.save(path, {f"y{number}": y for number, y in enumerate([*plain, *biased, b.Add(plain[0], b.normal(16))])})
    nodes = run_passes(compared(path, {"x": b.normal(3, 5)}).traced().computation).nodes
    assert sum(node.has(Trait.PRODUCT) for node in nodes) == 3


def test_an_empty_past_is_no_input(path):
    b = Builder()
    b.save(path, {"y": b.Exp(b.Concat(b.input("past", ["old", 3]), b.input("x", [2, 3]), axis=0))})
    graph = compared(path, {"past": b.normal(0, 3), "x": b.normal(2, 3)})
    assert list(graph.traced().computation.named(INPUT)) == ["x"]


def test_a_model_in_fp16_keeps_fp32_where_it_asks_for_it(path):
    b = Builder()
    wide = b.Cast(b.input("x", [4], "float16"), to=TensorProto.FLOAT)
    b.save(path, {"y": b.Cast(b.Div(b.Mul(wide, 1e6), 1e5), to=TensorProto.FLOAT16)})
    compared(path, {"x": np.float16([1, 2, 3, 4])})


def test_the_models_own_functions_are_inlined(path):
    b = Builder()
    model = onnx.load(b.save(path, {"y": b.Twice(b.input("x", [3]), domain="mine")}))
    model.functions.append(
        helper.make_function("mine", "Twice", ["a"], ["b"], [helper.make_node("Add", "aa", "b")], model.opset_import)
    )
    model.opset_import.append(helper.make_opsetid("mine", 1))
    onnx.save(model, path)
    compared(path, {"x": b.normal(3)})


def test_external_data_is_read_through_links(path, tmp_path):
    b = Builder()
    y = b.Add(b.MatMul(b.input("x", [2, 40]), b.normal(40, 30)), b.normal(30))
    b.save(path, {"y": y}, save_as_external_data=True, location="weights.bin", size_threshold=0)
    inputs = {"x": b.normal(2, 40)}
    expected = with_numpy(compared(path, inputs), inputs)["y"]
    (tmp_path / "weights.bin").rename(tmp_path / "blob")
    with pytest.raises(ipu.Error, match=r"weights\.bin, and there is no such file"):
        ipu.from_onnx(path)
    (tmp_path / "weights.bin").symlink_to("blob")
    np.testing.assert_array_equal(with_numpy(ipu.from_onnx(path, dtype="float32"), inputs)["y"], expected)
    (tmp_path / "blob").write_bytes(bytes(100))
    with pytest.raises(ipu.Error, match="beyond the end"):
        ipu.from_onnx(path)

    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ipu.Error, match="outside the model's folder"):
        ipu.from_onnx(path)


def test_int64_is_narrowed_only_where_that_is_safe(path):
    b = Builder()
    ids = b.input("ids", [4], "int64")
    b.save(path, {"y": b.Min(b.Slice(ids, [1], [2**63 - 1]), 2**40)})
    graph = compared(path, {"ids": np.arange(4)})
    ipu.Pipeline(graph, {"ids": np.arange(4)})
    with pytest.raises(ipu.Error, match=r'input "ids" runs from 0 to 6442450944.*32 bits'):
        ipu.Pipeline(graph, {"ids": np.arange(4) << 31})
    b.save(path, {"y": b.Add(ids, 2**40)})
    with pytest.raises(ipu.Error, match="1099511627776, which is beyond int32"):
        ipu.from_onnx(path)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b: b.Max(b.input("x", [2], "int64"), 2**40), "beyond int32"),
        (lambda b: b.Clip(b.input("x", [2], "int64"), "", -(2**40)), "beyond int32"),
        (lambda b: b.Mul(b.input("x", [2], "float64"), np.array(1e300)), "too large or too small for float32"),
        (lambda b: b.Add(b.input("x", [2], "float64"), np.array(1e-300)), "too large or too small for float32"),
        (lambda b: b.Pow(b.input("x", [2], "int64"), 1.5), "only to a whole power"),
        (lambda b: b.Gather(np.arange(3), 3), "out of data bounds"),
    ],
)
def test_what_cannot_be_right_is_refused(path, build, message):
    b = Builder()
    with pytest.raises(ipu.Error, match=message):
        ipu.from_onnx(b.save(path, {"y": build(b)}))


def test_constants_are_folded_in_all_their_bits(path):
    b = Builder(11)
    end = b.Unsqueeze(b.Sub(b.Div(b.Mul(2**31 + 1, 2**31), 2**31), 2**31 - 2), axes=[0])
    tiny = b.Cast(b.Sub(b.Add(np.array(1.0), np.array(2.0**-40)), np.array(1.0)), to=TensorProto.FLOAT)
    b.save(path, {"y": b.Mul(b.Slice(b.input("x", [5]), [0], end), tiny)})
    assert with_numpy(ipu.from_onnx(path), {"x": np.ones(5)})["y"].tolist() == [2.0**-40] * 3


@pytest.mark.parametrize("opset", [13, 21])
def test_quantised_weights_are_folded(path, opset):
    b = Builder(opset)
    zero = np.zeros((), "int8" if opset == 13 else ml_dtypes.float8_e4m3fn)
    weight = b.DequantizeLinear(b.QuantizeLinear(np.float32([1.1, 2.9]), 0.5, zero), 0.5, zero)
    compared(b.save(path, {"y": b.Add(b.input("x", [2]), weight)}), {"x": b.normal(2)})


@pytest.mark.parametrize("opset", [7, 9, 10, 13])
def test_a_result_that_nothing_reads_needs_no_support(path, opset):
    b = Builder(opset)
    kept, _mask = b.Dropout(b.input("x", [1, 1, 4]), results=2)
    pooled = b.MaxPool(kept, kernel_shape=[2], results=2)[0] if opset >= 8 else kept
    compared(b.save(path, {"y": b.Relu(pooled)}), {"x": b.normal(1, 1, 4)})


def test_scopes_and_sources_come_from_the_nodes(path):
    b = Builder()
    model = onnx.load(b.save(path, {"y": b.Exp(b.Tanh(b.input("x", [3])))}))
    first, second, _ = model.graph.node
    first.name = "/encoder/layer.3/attention/Tanh"
    second.name = "node_exp"
    second.metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'head', 'head.0', 'exp']")
    onnx.save(model, path)
    assert {(label.source, label.scope) for label in ipu.from_onnx(path).traced().labels.values()} >= {
        ("model.onnx:/encoder/layer.3/attention/Tanh", "encoder.layer.3.attention"),
        ("model.onnx:node_exp", "head.0"),
    }


def test_one_error_lists_every_unsupported_operator_with_its_nodes(path):
    b = Builder()
    x = b.input("x", [1, 1, 4, 4])
    dropped = b.Dropout(b.Expand(b.Det(b.Expand(b.Det(x), [1, 1])), [4]), 0.5, True)
    found = b.NonZero(b.Custom(dropped, b.input("words", [2], object), domain="vendor"))
    after = b.Unique(b.Reshape(b.ConstantOfShape(b.Shape(found)), b.input("sizes", [2], "int64")))
    cropped = b.HannWindow(b.input("size", [], "int64"))
    b.save(path, {"y": b.Sum(after, b.Reshape(x, "sizes"), cropped)})
    with pytest.raises(ipu.Error) as caught:
        ipu.from_onnx(path)
    heading, *lines = (line.strip() for line in str(caught.value).partition("  fix:")[0].splitlines())
    assert heading == f"{path} has nodes that cannot be imported:"
    operators = ["Det", "Dropout", "HannWindow", "NonZero", "Reshape", "Unique", "an input", "vendor.Custom"]
    assert [line.partition(":")[0] for line in lines[::2]] == operators
    assert lines[1] == 'at "/Det0", "/Det3"'
    assert lines[4].startswith("HannWindow: in its function body, Range: its input")
    assert lines[8] == 'Reshape: its input "sizes" must be known from constants and shapes'


def test_the_error_says_how_to_import_the_part_before_what_is_unsupported(path):
    b = Builder()
    x = b.input("x", [1, 3, 4])
    boxes, scores = b.Celu(x), b.Sigmoid(b.Transpose(x, perm=[0, 2, 1]))
    chosen = b.NonMaxSuppression(boxes, scores, b.input("most", [1], "int64"))
    whole = b.save(path, {"kept": b.Gather(boxes, chosen), "other": b.Neg(x)})
    with pytest.raises(ipu.Error) as caught:
        ipu.from_onnx(whole)
    outputs = ast.literal_eval(re.search(r"outputs=(\[.*\])", str(caught.value))[1])
    assert outputs == [boxes, scores, "other"]
    array = b.normal(1, 3, 4)
    results = with_numpy(ipu.from_onnx(whole, outputs=outputs), {"x": array})
    np.testing.assert_allclose(results[scores], 1 / (1 + np.exp(-array.mT)), 1e-6)
    with pytest.raises(ipu.Error, match=r'no node gives a value "othr".* such as "other"'):
        ipu.from_onnx(whole, outputs=["othr"])


def test_an_old_opset_goes_through_the_version_converter(path):
    b = Builder(5)
    x = b.input("x", [2, 3, 4])
    shifted = b.PRelu(b.Add(x, bias := b.normal(3), broadcast=1, axis=1), slopes := b.normal(3))
    b.save(path, {"y": b.Gemm(b.Flatten(shifted), weight := b.normal(12, 5), last := b.normal(5), broadcast=1)})
    array = b.normal(2, 3, 4)
    total = array + bias[:, None]
    expected = np.where(total < 0, total * slopes[:, None], total).reshape(2, 12) @ weight + last
    np.testing.assert_allclose(with_numpy(ipu.from_onnx(path), {"x": array})["y"], expected, 1e-5, 1e-6)


@pytest.mark.parametrize("length", [3, 4, 13])
def test_half_of_a_spectrum_is_cut_or_padded_as_by_numpy(path, length):
    b = Builder(20)
    b.save(path, {"y": b.DFT(b.input("x", [2, 5, 2]), length, inverse=1, onesided=1)})
    x = b.normal(2, 5, 2)
    expected = np.fft.irfft(x[..., 0] + 1j * x[..., 1], length)[..., None]
    np.testing.assert_allclose(with_numpy(ipu.from_onnx(path), {"x": x})["y"], expected, atol=1e-6)


def test_a_cast_to_bfloat16_rounds(path):
    b = Builder()
    b.save(path, {"y": b.Cast(b.Cast(b.input("x", [50]), to=TensorProto.BFLOAT16), to=TensorProto.FLOAT)})
    inputs = {"x": b.normal(50)}
    np.testing.assert_array_equal(with_numpy(ipu.from_onnx(path), inputs)["y"], with_onnx_runtime(path, inputs)["y"])


@pytest.mark.parametrize("operator", ["Div", "Mod"])
def test_an_integer_over_zero_is_an_error(path, operator):
    b = Builder()
    divide = getattr(b, operator)
    x = b.input("x", [2], "int64")
    for dividend in (x, np.array([4, 5])):
        with pytest.raises(ipu.Error, match="by zero"):
            ipu.from_onnx(b.save(path, {"y": divide(dividend, np.array([1, 0]))}))
    with ipu.Pipeline(ipu.from_onnx(b.save(path, {"y": divide(7, x)})), tiles=1).load() as session:
        assert session.run({"x": np.array([2, 3])})["y"].tolist() == ([3, 2] if operator == "Div" else [1, 1])
        with pytest.raises(ipu.Error, match=f"/{operator}.*divided by zero"):
            session.run({"x": np.array([2, 0])})


def test_the_erfc_that_tf2onnx_writes_and_random_numbers(path):
    b = Builder()
    x = b.input("x", [2000])
    noise = {"uniform": b.RandomUniformLike(x, low=2.0, high=4.0), "normal": b.RandomNormal(shape=[2000], mean=5.0)}
    b.save(path, {"y": b.Erfc(x), "coins": b.Bernoulli(b.Add(b.Mul(x, 0.0), 0.25)), **noise})
    array = b.normal(2000)
    outputs = ipu.Pipeline(ipu.from_onnx(path), {"x": array}, tiles=1).run(check=False).outputs
    np.testing.assert_allclose(outputs["y"], scipy.special.erfc(array), 1e-5)
    means = [outputs[name].mean() for name in ("uniform", "normal", "coins")]
    np.testing.assert_allclose(means, [3, 5, 0.25], atol=0.1)  # over four standard errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, r'dynamic axes in "input_ids" \(batch, tokens\).*shapes=\{"input_ids": \(1, 1\)\}'),
        ({"shapes": {"ids": (1, 8)}}, 'no input "ids".*"input_ids", "attention_mask"'),
        ({"shapes": {"input_ids": (8,)}}, r"declared as \(batch, tokens\), so it cannot have shape \(8,\)"),
        ({"shapes": {"input_ids": (1, -1)}}, "must be a tuple of sizes"),
        ({"shapes": (1, 8)}, "shapes must be a dict"),
        ({"shapes": {"input_ids": (1, 600)}}, r"Add: it cannot take float32\[1, 600, 32\], float32\[1, 512, 32\]"),
        ({"shapes": {"input_ids": (1, 8)}, "dtype": "float64"}, 'dtype must be "float16" or "float32"'),
    ],
)
def test_mistakes_in_the_arguments(path, arguments, message):
    with pytest.raises(ipu.Error, match=message):
        ipu.from_onnx(bert(path, layers=1), **arguments)


def test_a_huge_constant_is_refused_before_it_is_made(path):
    b = Builder()
    b.save(path, {"y": b.Add(b.input("x", [1]), b.ConstantOfShape([1 << 20, 1 << 20]))})
    with pytest.raises(ipu.Error, match="constants pass 4 GiB"):
        ipu.from_onnx(path)


def test_a_file_that_is_missing_or_is_no_model(path):
    with pytest.raises(ipu.Error, match="no such file"):
        ipu.from_onnx(path)
    for content in (b"", b"version https://git-lfs.github.com/spec/v1\n", resnet(path).read_bytes()[:-500]):
        path.write_bytes(content)
        with pytest.raises(ipu.Error, match="not an ONNX model"):
            ipu.from_onnx(path)


@pytest.mark.parametrize("trials", [20, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_damaged_model_imports_or_gives_an_error(path, rng, trials):
    models = [
        (bert(path, 1, 4, 2, 4, words=3, positions=4).read_bytes(), {"input_ids": (1, 4)}),
        (resnet(path, width=1).read_bytes(), {"image": (1, 3, 16, 16)}),
    ]
    refused = 0
    for trial in range(trials):
        data, shapes = models[trial % 2]
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(len(data))] = rng.choice([0, 1, 2, 3, 127, rng.integers(256)])
        path.write_bytes(damaged.tobytes())
        try:
            ipu.from_onnx(path, shapes)
        except ipu.Error:
            refused += 1
    assert 0 < refused < trials
