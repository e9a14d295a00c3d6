"""Models from ONNX Runtime's quantisers, its MatMulNBits, and `ipuflow run --weights`."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers import relative_rms
from onnx_models import Builder, bert, bert_inputs, operators, resnet, with_numpy
from onnxruntime import quantization

import ipuflow as ipu
from ipuflow.importers.onnx.onnx_runtime import run_with_onnx_runtime


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def expected_of(path, inputs):
    return run_with_onnx_runtime(onnx.load(path), inputs)


def packed_product(path, rng, dtype, bits, block_size, zero_points, inner=100, columns=21):
    blocks = -(-inner // block_size)
    zeros = {
        None: "",
        "packed": rng.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8),
        "floats": rng.uniform(5, 9, (columns, blocks)).astype(dtype),
    }
    b = Builder(21)
    data = rng.integers(0, 256, (columns, blocks, block_size * bits // 8), np.uint8)
    scales = rng.uniform(-0.01, 0.01, (columns, blocks)).astype(dtype)
    x = b.input("x", [2, 3, inner], dtype)
    settings = {"K": inner, "N": columns, "bits": bits, "block_size": block_size, "domain": "com.microsoft"}
    y = b.MatMulNBits(x, data, scales, zeros[zero_points], "", b.normal(columns).astype(dtype), **settings)
    model = onnx.load(b.save(path, {"y": y}))
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, path)
    return {"x": rng.standard_normal((2, 3, inner)).astype(dtype)}


@pytest.mark.parametrize(("own", "dtype"), [("float32", None), ("float16", None), ("float32", "float16")])
@pytest.mark.parametrize(
    ("bits", "block_size", "zero_points"),
    [(4, 32, None), (4, 16, "packed"), (4, 128, "floats"), (8, 32, "packed"), (8, 64, None), (2, 32, None)],
)
def test_matmul_n_bits_stays_packed(path, rng, own, dtype, bits, block_size, zero_points):
    inputs = packed_product(path, rng, own, bits, block_size, zero_points)
    graph = ipu.from_onnx(path, dtype=dtype)
    is_half = "float16" in (own, dtype)
    error = relative_rms(with_numpy(graph, inputs)["y"], expected_of(path, inputs)["y"])
    assert error < (2e-3 if is_half else 1e-6)
    assert ("packed_matmul" in operators(graph)) == (is_half and zero_points != "floats")
    assert max(graph.parameters.values(), key=lambda tensor: tensor.size).dtype.kind == "u"


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_matmul_n_bits_on_the_chip(path, rng, dtype):
    inputs = packed_product(path, rng, dtype, 4, 32, "packed")
    result = ipu.Pipeline(ipu.from_onnx(path), inputs, tiles=3).run()
    assert result.check.passed, result.check.reason
    assert relative_rms(result.outputs["y"], expected_of(path, inputs)["y"]) < {"float32": 1e-6, "float16": 2e-3}[dtype]


@pytest.mark.parametrize("saturate", [0, 1])
def test_float8_is_held_as_it_is(path, rng, saturate):
    b = Builder(21)
    zero = np.zeros((), ml_dtypes.float8_e4m3fnuz)
    steps = b.QuantizeLinear(b.input("x", [7]), np.array(0.5, "f4"), zero, saturate=saturate)
    b.save(path, {"steps": b.Transpose(steps), "y": b.DequantizeLinear(steps, np.array(0.5, "f4"), zero)})
    x = np.float32([0.53126, -3, 123.9, 124, -1e6, np.nan, 1e-9])
    outputs = with_numpy(ipu.from_onnx(path), {"x": x})
    expected = (np.clip(2 * x, -240, 240) if saturate else 2 * x).astype(zero.dtype)
    assert outputs["steps"].tobytes() == expected.tobytes()
    np.testing.assert_array_equal(outputs["y"], expected.astype(np.float32) / 2)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.left = iter([inputs])

    def get_next(self):
        return next(self.left, None)


def quantised_by_onnx_runtime(kind, path, rng):
    original = path.with_name("original.onnx")
    if kind == "dynamic":
        inputs = bert_inputs(rng, [9, 6], 9)
        types = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantization.quantize_dynamic(bert(original), path, reduce_range=True, extra_options=types)
    else:
        inputs = {"image": rng.standard_normal((2, 3, 16, 16), np.float32)}
        options = {"op_types_to_quantize": ["Conv", "MaxPool"]} if kind == "QOperator" else {}
        if kind == "QDQ of int4":  # in ONNX Runtime's own domain
            options = {"weight_type": quantization.QuantType.QInt4}
        form = quantization.QuantFormat[kind.split()[0]]
        quantization.quantize_static(resnet(original), path, Samples(inputs), form, per_channel=True, **options)
    return inputs, expected_of(original, inputs)


@pytest.mark.parametrize("on_the_chip", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["dynamic", "QDQ", "QDQ of int4", "QOperator"])
def test_models_from_onnx_runtimes_quantiser(path, rng, kind, on_the_chip):
    inputs, unquantised = quantised_by_onnx_runtime(kind, path, rng)
    graph = ipu.from_onnx(path, {name: array.shape for name, array in inputs.items()})
    actual = ipu.Pipeline(graph, inputs, tiles=8).run(check=False).outputs if on_the_chip else with_numpy(graph, inputs)
    for name, expected in expected_of(path, inputs).items():
        # A rounding that falls the other way moves one value by a step. Quantising moved them all.
        assert relative_rms(actual[name], expected) < 0.25 * relative_rms(unquantised[name], expected)


@pytest.mark.slow
def test_run_quantises_a_model(project):
    b = Builder()
    hidden = b.Relu(b.MatMul(b.input("x", [8, 40]), b.normal(40, 33)))
    b.save(project.folder / "model.onnx", {"y": b.MatMul(hidden, b.normal(33, 4))})
    output = project.ipuflow("run", "model.onnx", "--set=tiles=2", "--weights=float8", "--activations=float8").stdout
    assert "quantised 1 of 2 layers" in output
    assert "1 left as before: it is too small to gain" in output
    assert "matches NumPy" in output
