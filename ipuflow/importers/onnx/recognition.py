"""Finding the norms, GELU and attention that an exporter took apart, and making each one node again.

A pattern is replaced only by a node that gives what its nodes give, up to rounding, whatever the inputs are.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir
from onnxscript.rewriter.pattern import Constant, OpsetPatternBuilder, OrValue, Pattern, Var

from ipuflow.importers.common.dtypes import is_float
from ipuflow.importers.onnx.masks import needed_masks
from ipuflow.importers.onnx.model import (
    attributes_of,
    constant_of,
    inputs_of,
    is_used,
    operator_of,
    opset_of,
    scalar_of,
    subgraphs_of,
    type_of,
)
from ipuflow.importers.onnx.rules import ATTENTION

# A factor of the queries or the keys is moved after their product only if it is this near to 1. The product would
# otherwise be able to overflow or vanish.
_MODERATE_FACTORS = (2.0**-8, 2.0**8)


class _Replacement(NamedTuple):
    operator: str
    inputs: Sequence[onnx_ir.Value | None]
    attributes: dict[str, Any]


def recognise(graph: onnx_ir.Graph, has_half_sums: bool) -> None:
    """`has_half_sums` says that products will have FP16 partials, among which a NaN is an error."""
    for node in graph:
        for body in subgraphs_of(node):
            recognise(body, has_half_sums)
        if _copies_its_input(node) and not node.outputs[0].is_graph_output():
            node.outputs[0].replace_all_uses_with(inputs_of(node)[0])
    # From the end, so that a pattern is found before the shorter ones that it holds.
    for node in reversed(graph):
        if not any(map(is_used, node.outputs)):
            graph.remove(node, safe=True)
        elif len(node.outputs) == 1 and (found := _replacement(node, has_half_sums)):
            domain, _, name = found.operator.rpartition(".")
            new = onnx_ir.node(
                name, found.inputs, found.attributes, domain=domain, name=node.name, version=node.version
            )
            new.meta["origin"] = node.meta["origin"]
            new.metadata_props.update(node.metadata_props)
            onnx_ir.convenience.replace_nodes_and_values(graph, node, [node], [new], node.outputs, new.outputs)


def _copies_its_input(node: onnx_ir.Node) -> bool:
    if node.op_type == "Dropout":
        return not any(map(scalar_of, inputs_of(node)[2:]))  # unless it is in training mode
    return node.op_type in ("Identity", "Cast") and type_of(inputs_of(node)[0]) == type_of(node.outputs[0])


def _replacement(node: onnx_ir.Node, has_half_sums: bool) -> _Replacement | None:
    if node.op_type not in ("Add", "Mul", "Div", "MatMul"):
        return None
    type_ = type_of(node.outputs[0])
    if not type_.size or not is_float(type_.dtype):
        return None
    return _attention(node, has_half_sums) if node.op_type == "MatMul" else _norm(node) or _gelu(node)


def _matches(patterns: Sequence[Pattern], node: onnx_ir.Node) -> Iterator[dict[str, onnx_ir.Value]]:
    """The values that each matching pattern names. Its inner nodes may have other readers, and then they stay."""
    assert node.graph is not None
    for pattern in patterns:
        if match := pattern.match(None, node.graph, node, check_nodes_are_removable=False):  # type: ignore[arg-type]
            yield {name: value for name, value in match.bindings.items() if value is not None}


def _alternatives(build: Callable[[Any], list[Any]]) -> list[Pattern]:
    """onnxscript allows a choice anywhere but at the root of a pattern, so each root is a pattern of its own."""
    count = len(build(OpsetPatternBuilder("")))
    return [Pattern(functools.partial(lambda index, op: build(op)[index], index)) for index in range(count)]


def _both_orders(operator: Callable[..., Any], a: Any, b: Any) -> list[Any]:
    return [operator(a, b), operator(b, a)]


def _either_order(operator: Callable[..., Any], a: Any, b: Any) -> Any:
    return OrValue(_both_orders(operator, a, b))


def _number(value: float, tolerance: float = 0.0) -> Any:
    """A constant of shape () or (1,)."""
    return OrValue([Constant(written, rel_tol=tolerance, abs_tol=0.0) for written in (float(value), [float(value)])])


def _square(op: Any, x: Any) -> Any:
    return OrValue([op.Pow(x, _number(2)), op.Mul(x, x)])


def _norm_pattern(op: Any, centred: bool) -> list[Any]:
    """Some exporters subtract the mean twice, once for the variance. Each mean has a name, so that all are checked."""

    def mean(x: Any, name: str) -> Any:
        return op.ReduceMean(x, _allow_other_inputs=True, _outputs=[name])

    x = Var("x")
    numerator = op.Sub(x, mean(x, "mean")) if centred else x
    deviation = op.Sub(x, mean(x, "mean_again")) if centred else x
    spread = _either_order(op.Add, mean(_square(op, deviation), "variance"), Var("epsilon"))
    root = op.Sqrt(spread)
    inverse = OrValue([op.Reciprocal(root), op.Div(_number(1), root), op.Pow(spread, _number(-0.5))])
    bare = [op.Div(numerator, root), *_both_orders(op.Mul, numerator, inverse)]
    weighted = _both_orders(op.Mul, OrValue(bare), Var("weight"))
    biased = _both_orders(op.Add, OrValue(weighted), Var("bias")) if centred else []
    return [*biased, *weighted, *bare]


_NORMS = {
    "LayerNormalization": _alternatives(lambda op: _norm_pattern(op, centred=True)),
    "RMSNormalization": _alternatives(lambda op: _norm_pattern(op, centred=False)),
}


def _norm(node: onnx_ir.Node) -> _Replacement | None:
    for operator, patterns in _NORMS.items():
        for found in _matches(patterns, node):
            shape = type_of(found["x"]).shape
            epsilon = scalar_of(found["epsilon"])
            axes = {_first_axis(found[name]) for name in ("mean", "mean_again", "variance") if name in found}
            scales = [found[name] for name in ("weight", "bias") if name in found]
            if len(axes) > 1 or None in axes or epsilon is None or type_of(node.outputs[0]).shape != shape:
                continue
            if all(scale.const_value is not None for scale in scales):
                return _Replacement(operator, [found["x"], *scales], {"axis": axes.pop(), "epsilon": epsilon})
    return None


def _first_axis(mean: onnx_ir.Value) -> int | None:
    """The first axis of a mean that is over the last ones, and keeps them. None for any other mean."""
    node = mean.producer()
    assert node is not None
    attributes = attributes_of(node)
    x, *axes_input = inputs_of(node)
    rank = len(type_of(x).shape)
    given = constant_of(axes_input[0]) if axes_input else attributes.get("axes")
    if given is None or not rank or not attributes.get("keepdims", 1):
        return None
    axes = sorted(int(axis) % rank for axis in np.ravel(given))
    return axes[0] if axes and axes == list(range(axes[0], rank)) else None


def _gelu_pattern(op: Any, approximate: str, dtype: np.dtype[Any]) -> list[Any]:
    def rounded(value: float) -> Any:
        """As the model's type has it, give or take the last place of a float32."""
        return _number(float(dtype.type(value)), tolerance=2.0**-23)

    x = Var("x")
    if approximate == "none":
        curve = op.Erf(OrValue([op.Div(x, rounded(math.sqrt(2))), *_both_orders(op.Mul, x, rounded(math.sqrt(0.5)))]))
    else:
        cube = OrValue([op.Pow(x, _number(3)), *_both_orders(op.Mul, _square(op, x), x)])
        cubic = _either_order(op.Add, x, _either_order(op.Mul, cube, rounded(0.044715)))
        curve = op.Tanh(_either_order(op.Mul, cubic, rounded(math.sqrt(2 / math.pi))))
    gate = _either_order(op.Add, curve, _number(1))
    half = _number(0.5)
    return [
        *_both_orders(op.Mul, _either_order(op.Mul, x, gate), half),
        *_both_orders(op.Mul, _either_order(op.Mul, x, half), gate),
        *_both_orders(op.Mul, x, _either_order(op.Mul, gate, half)),
    ]


@functools.cache
def _gelu_patterns(approximate: str, dtype: np.dtype[Any]) -> list[Pattern]:
    return _alternatives(lambda op: _gelu_pattern(op, approximate, dtype))


def _gelu(node: onnx_ir.Node) -> _Replacement | None:
    type_ = type_of(node.outputs[0])
    for approximate in ("none", "tanh"):
        for found in _matches(_gelu_patterns(approximate, type_.dtype), node):
            if type_of(found["x"]) == type_:
                return _Replacement("Gelu", [found["x"]], {"approximate": approximate})
    return None


def _mixing_pattern(op: Any) -> list[Any]:
    """PyTorch guards against a query whose keys are all masked with -inf, by making NaN weights 0."""
    weights = op.Softmax(Var("scores"), _outputs=["weights"])
    guarded = op.Where(op.IsNaN(weights), _number(0), weights, _outputs=["guarded"])
    return [op.MatMul(OrValue([weights, guarded]), Var("v"))]


def _masking_pattern(op: Any) -> list[Any]:
    scores, fill = Var("scores"), Var("fill")
    return [
        *_both_orders(op.Add, scores, Var("bias")),
        op.Where(Var("keep"), scores, fill),
        op.Where(Var("drop"), fill, scores),
    ]


_MIXING = _alternatives(_mixing_pattern)
_MASKING = _alternatives(_masking_pattern)
_SCALING = _alternatives(lambda op: [*_both_orders(op.Mul, Var("x"), Var("factor")), op.Div(Var("x"), Var("divisor"))])


def _attention(node: onnx_ir.Node, has_half_sums: bool) -> _Replacement | None:
    mixing = next(_matches(_MIXING, node), None)
    if not mixing:
        return None
    softmax = mixing["weights"].producer()
    assert softmax is not None
    shape = type_of(mixing["weights"]).shape
    axis = attributes_of(softmax).get("axis", -1 if opset_of(softmax) >= 13 else 1)
    if len(shape) < 3 or axis not in (-1, len(shape) - 1):
        return None

    for masking in [*_producer_matches(_MASKING, mixing["scores"]), {"scores": mixing["scores"]}]:
        fill = scalar_of(masking["fill"]) if "fill" in masking else -math.inf
        scores, scale = _without_factors(masking["scores"])
        product = scores.producer()
        if fill is None or not product or operator_of(product) != "MatMul":
            continue
        (q, q_scale), (k, k_scale) = map(_without_factors, inputs_of(product))
        if type_of(scores).shape == shape and all(type_of(x).shape[:-2] == shape[:-2] for x in (q, k, mixing["v"])):
            masks, is_causal = needed_masks(masking, fill, shape)
            attributes = {"scale": scale * q_scale * k_scale, "fill": fill, "causal": int(is_causal)}
            if "guarded" in mixing:  # with FP16 sums, all that is left to guard is a query that sees no key
                attributes["safe_softmax" if has_half_sums else "guarded"] = 1
            return _Replacement(ATTENTION, [q, k, mixing["v"], *masks], attributes)
    return None


def _producer_matches(patterns: Sequence[Pattern], value: onnx_ir.Value) -> Iterator[dict[str, onnx_ir.Value]]:
    if node := value.producer():
        yield from _matches(patterns, node)


def _without_factors(value: onnx_ir.Value) -> tuple[onnx_ir.Value, float]:
    """A value before the scalar factors that were last applied to it, and their product."""
    scale = 1.0
    while True:
        for found in _producer_matches(_SCALING, value):
            number = scalar_of(found["factor"] if "factor" in found else found["divisor"])
            if not number or type_of(found["x"]) != type_of(value):
                continue
            total = scale * number if "factor" in found else scale / number
            if _MODERATE_FACTORS[0] <= total <= _MODERATE_FACTORS[1]:
                value = found["x"]
                scale = total
                break
        else:
            return value, scale
