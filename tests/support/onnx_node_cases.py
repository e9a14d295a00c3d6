"""ONNX's own backend node tests, for the operators that the importer claims."""

import importlib
import re
import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node as node_tests
from onnx_models import with_onnx_runtime

import ipuflow as ipu
from ipuflow.importers.onnx.rules import ATTENTION, RULES

FOLDED = {"Constant", "ConstantOfShape", "Range", "Shape", "Size"}
CLAIMED = sorted({*RULES, *FOLDED} - {ATTENTION})

# A case may be refused only for a limit that docs/models.md states.
LIMITS = {
    "other element types": r"values are not supported|is not a tensor of floats|(products|logarithms) of integers",
    "empty tensors": r"is empty|an empty input",
    "training": r"training is not supported",
    "MaxPool's indices": r"only its first output",
    "Resize modes": r'mode="(cubic|tf_crop_and_resize)"|antialias',
    "Einsum diagonals": r"a diagonal",
}

# ONNX Runtime differs from ONNX's expected values in these too, so they may match it instead.
_DISPUTED = "small_log_probability_float(32|64)|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def cases(modules=None):
    """Those of some of ONNX's modules of cases, or of all, which take seconds to make.

    The expanded ones are left out: they are a function's body, which is made of other operators.
    """
    with warnings.catch_warnings(action="ignore"):
        for module in modules or ():
            importlib.import_module(f"{node_tests.__name__}.{module}")
        found = node_tests._NodeTestCases if modules else node_tests.collect_testcases(None)
    return {
        case.name: case
        for case in found
        if [node.op_type in CLAIMED for node in case.model.graph.node] == [True] and "_expanded" not in case.name
    }


def on_the_chip(graph, inputs):
    tiles = 32 if any(each.size > 10_000 for each in inputs.values()) else 2
    return ipu.Pipeline(graph, inputs, tiles=tiles, profiling="off").run(check=False).outputs


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def outcome(case, folder, run=on_the_chip):
    """How it passed, or the limit for which it is refused. `run` takes a graph and its inputs, and gives its outputs.

    Sizes and axes must be constants, so those inputs become initializers. All others reach the chip as inputs.
    """
    (node,), ((given, expected),) = case.model.graph.node, case.data_sets
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs = {each.name: _array(value) for each, value in zip(model.graph.input, given, strict=True)}
    if node.op_type in RULES:
        known = [name for position, name in enumerate(node.input) if position in RULES[node.op_type].known]
    else:
        known = [] if node.op_type in ("Shape", "Size") else node.input
    for name in dict.fromkeys(filter(None, known)):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(inputs.pop(name)), name))
    onnx.save(model, path := folder / f"{case.name}.onnx")
    if any(getattr(array, "size", 1) == 0 for array in list(inputs.values())[:1]):
        return "empty tensors"  # the result is then a constant, which tests nothing of ours
    try:
        shapes = {name: array.shape for name, array in inputs.items() if hasattr(array, "shape")}
        graph = ipu.from_onnx(path, shapes, "float32")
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
        if not re.search(_DISPUTED, case.name):
            raise
        _assert_close(actual, with_onnx_runtime(path, inputs).values(), case)
        return "as in ONNX Runtime"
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
