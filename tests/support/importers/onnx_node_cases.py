"""ONNX's own backend node tests, with the "expanded" ones, in which an operator's function body stands for it."""

import importlib
import re
import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node as node_tests
from onnx_models import with_onnx_runtime

import ipuflow as ipu
from ipuflow.importers.onnx.folding.constants import CREATORS
from ipuflow.importers.onnx.rules import RULES
from ipuflow.ir.primitive import Trait

# A case may be refused only for a limit that docs/reference/onnx.md states.
LIMITS = {
    "element types": r"values are not supported|not a tensor of floats|(products|logarithms) of integers|beyond int32"
    "|give a sequence",
    "operators that are left out": r": it is not supported|Optional|Scan: its form",
    "empty tensors": r"is empty|an empty input|empty set",
    "training": r"training is not supported",
}

# ONNX Runtime differs from ONNX's expected values in these too, so they may match it instead.
_DISPUTED = (
    "small_log_probability_float(32|64)|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    "|maxunpool_export_with_output_shape"
)
# These expect sums to cancel, or to round, as they do in another precision. They count apart, with these tolerances.
_OTHER_PRECISION = {"test_(dft|stft)|sce_small_loss_float64": 1e-6, "gqa_with_past_and_present_fp16": 2**-10}
_BEYOND_FLOAT32 = "log1p_near_negative_one_float64"  # its input rounds to -1


def cases(modules=None):
    """Those of some of ONNX's modules of cases, or of all, which take seconds to make."""
    with warnings.catch_warnings(action="ignore"):
        for module in modules or ():
            importlib.import_module(f"{node_tests.__name__}.{module}")
        found = node_tests._NodeTestCases if modules else node_tests.collect_testcases(None)
    return {case.name: case for case in found}


def on_the_chip(graph, inputs):
    tiles = 32 if any(each.size > 10_000 for each in inputs.values()) else 2
    return ipu.Pipeline(graph, inputs, tiles=tiles, profiling="off").run(check=False).outputs


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _must_be_known(node):
    """The names of the inputs that say what a node's sizes, axes and the like are."""
    if node.op_type in RULES:
        return [name for position, name in enumerate(node.input) if position in RULES[node.op_type].known]
    return node.input if node.op_type in (*CREATORS, "MelWeightMatrix") else []


def _imported(case, inputs, path):
    """Sizes and axes must be constants, so those inputs become initializers. All others reach the chip as inputs."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())

    def with_constants(names):
        for name in dict.fromkeys(name for name in names if name in inputs):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(inputs.pop(name)), name))
        onnx.save(model, path)
        shapes = {name: array.shape for name, array in inputs.items() if hasattr(array, "shape")}
        return ipu.from_onnx(path, shapes, "float32")

    try:
        return with_constants([name for node in model.graph.node for name in _must_be_known(node)])
    except ipu.Error as error:
        if "must be known" not in str(error):
            raise
    # In a function body they reach their readers through other nodes. They are scalars, or short lists of integers.
    arrays = {name: np.asarray(array) for name, array in inputs.items() if hasattr(array, "shape")}
    return with_constants([name for name, x in arrays.items() if not x.ndim or (x.ndim == 1 and x.dtype.kind == "i")])


def outcome(case, folder, run=on_the_chip):
    """How it passed, or the limit for which it is refused. `run` gives the outputs of a graph for its inputs."""
    if re.search(_BEYOND_FLOAT32, case.name):
        return "element types"
    ((given, expected),) = case.data_sets
    model = case.model
    inputs = {declared.name: _array(value) for declared, value in zip(model.graph.input, given, strict=True)}
    path = folder / f"{case.name}.onnx"
    try:
        graph = _imported(case, inputs, path)
        if any(node.has(Trait.RANDOM) for node in graph.traced().computation.nodes):
            return "random numbers"
        outputs = run(graph, {name: np.asarray(array) for name, array in inputs.items() if array.size})
    except ipu.Error as error:
        for limit, pattern in LIMITS.items():
            if re.search(pattern, str(error)):
                return limit
        raise
    actual = [outputs[declared.name] for declared in model.graph.output]
    try:
        _assert_close(actual, expected, case)
    except AssertionError:
        if re.search(_DISPUTED, case.name):
            _assert_close(actual, with_onnx_runtime(path, inputs).values(), case)
            return "as in ONNX Runtime"
        for pattern, share in _OTHER_PRECISION.items():
            if re.search(pattern, case.name):
                for output, value in zip(actual, map(_array, expected), strict=True):
                    np.testing.assert_allclose(output, value, 0, share * np.abs(value).max(initial=1))
                return "within rounding"
        raise
    return "passed"


def _assert_close(outputs, expected, case):
    for actual, value in zip(outputs, map(np.asarray, map(_array, expected)), strict=True):
        assert actual.shape == value.shape
        if value.dtype.kind in "iub":
            np.testing.assert_array_equal(actual, value)
        else:
            # These are ONNX's own tolerances, with its runner's for bfloat16.
            rtol = 2**-6 if value.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(actual, value.astype(np.float64), rtol, case.atol)
