"""Every operator, on an input and folded, against ONNX Runtime, with seeded random attributes and values."""

import re
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import with_numpy
from onnx_random_nodes import INT32, is_current, random_case

import ipuflow as ipu
from ipuflow.importers.onnx.rules import ATTENTION, MATMUL_N_BITS, RULES

# ONNX Runtime has no Erfc, no Expm1 and no Log1p, and draws other random numbers. The others have their own tests.
UNCOMPARED = re.compile(f"{ATTENTION}|{MATMUL_N_BITS}|Erfc|Expm1|Log1p|Random.*|Bernoulli|If|Loop|Scan")
OPERATORS = sorted(operator for operator in RULES if not UNCOMPARED.fullmatch(operator))
STATED_LIMITS = "(products|logarithms) of integers are not supported"


def expected_of(model, inputs):
    """None if ONNX Runtime cannot run it, or if a result is empty, which no output may be."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    try:
        arrays = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False).run(
            None, inputs
        )
    except Exception:
        return None
    is_complete = all(array.size for array in arrays)
    return dict(zip((output.name for output in model.graph.output), arrays, strict=True)) if is_complete else None


def fits_the_chip(array):
    if array.dtype == np.float16:
        return not np.isinf(array).any()
    return array.dtype.kind not in "iu" or (array.min() >= INT32.min and array.max() <= INT32.max)


def assert_same(actual, expected, case):
    assert actual.shape == expected.shape, case
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, str(case))
        return
    # Some tens of roundings in float32, or a few in float16, on values as large as the largest.
    tolerance = 4e-3 if np.float16 in (expected.dtype, case.inputs[0].dtype) else 2e-5
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual.astype(np.float64), expected, tolerance, tolerance * largest, err_msg=str(case))


def outcome(case, folded, path):
    model, inputs = case.model(folded)
    expected = expected_of(model, inputs)
    if expected is None:
        return "no reference"
    onnx.save(model, path)
    fits = all(map(fits_the_chip, expected.values()))
    try:
        graph = ipu.from_onnx(path, {name: array.shape for name, array in inputs.items()})
        actual = with_numpy(graph, inputs)
    except ipu.Error as error:
        if not fits or (not folded and re.search(STATED_LIMITS, str(error))):
            return "refused"
        raise
    if not fits and not folded:
        return "beyond the chip"  # an error at run time, which test_on_the_chip.py has
    if not folded and not all(fits_the_chip(array) for array in actual.values() if array.dtype.kind == "i"):
        # A uint32 that overflows can wrap, in ONNX Runtime, to a value that would have fitted.
        with pytest.raises(ipu.Error, match="does not fit"):
            ipu.Pipeline(graph, inputs, tiles=1).run(check=False)
        return "beyond the chip"
    for name, array in expected.items():
        assert_same(actual[name], array, case)
    return "compared"


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 66), marks=pytest.mark.slow)], ids=["few", "many"])
@pytest.mark.parametrize("operator", OPERATORS)
def test_a_node_on_inputs_and_on_constants_gives_what_onnx_runtime_does(operator, seeds, tmp_path):
    for folded in (False, True):
        outcomes = Counter(outcome(random_case(operator, seed), folded, tmp_path / "node.onnx") for seed in seeds)
        assert outcomes["compared"] >= len(seeds) / 6, outcomes


def test_a_node_that_has_no_rule_means_what_its_function_body_does(tmp_path):
    cases = [random_case("ThresholdedRelu", seed) for seed in range(9)]
    for folded in (False, True):
        assert "compared" in {outcome(case, folded, tmp_path / "node.onnx") for case in cases}


def merged(cases):
    """One model of many nodes, so that they cost one build. Each node's names get its number as a prefix."""
    graph = onnx.GraphProto(name="merged")
    inputs, expected = {}, {}
    for number, case in enumerate(cases):
        model, given = case.model(folded=False)
        arrays = expected_of(model, given)
        is_limited = case.inputs[0].dtype.kind in "iu" and re.match("Gemm|ReduceLog", case.operator)
        if arrays and not is_limited and all(map(fits_the_chip, arrays.values())):
            graph.MergeFrom(onnx.compose.add_prefix_graph(model.graph, f"{number}."))
            inputs |= {f"{number}.{name}": array for name, array in given.items() if array.size}
            expected |= {f"{number}.{name}": (array, case) for name, array in arrays.items()}
    return graph, inputs, expected


@pytest.mark.slow
@pytest.mark.parametrize("opset", [9, 11, 13, 18, 21, 24])
def test_random_nodes_as_tile_code(opset, tmp_path):
    operators = [operator for operator in OPERATORS if is_current(operator, opset)]
    for start in range(0, len(operators), 20):
        cases = [random_case(operator, seed, opset) for operator in operators[start : start + 20] for seed in (0, 1)]
        graph, inputs, expected = merged(cases)
        onnx.save(
            onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)]), tmp_path / "m.onnx"
        )
        shapes = {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in graph.input}
        pipeline = ipu.Pipeline(ipu.from_onnx(tmp_path / "m.onnx", shapes), inputs, tiles=2, profiling="off")
        outputs = pipeline.run(check=False).outputs
        for name, (array, case) in expected.items():
            assert_same(outputs[name], array, case)
