"""Finding the norms, GELU and attention that an exporter took apart."""

import math
from dataclasses import replace
from typing import Any, TypeAlias

from ipuflow.importers.onnx.model import Model, Operation, is_float
from ipuflow.importers.onnx.patterns import Bindings, Matcher, Pattern, made
from ipuflow.importers.onnx.rules import ATTENTION

_Found: TypeAlias = tuple[str, tuple[str, ...], dict[str, Any]]  # a kind, its inputs and its attributes

_MASKED = -65504  # a score that is replaced by this or less is meant to count for nothing


def recognised(model: Model, saturates: bool) -> list[Operation]:
    """The operations that the outputs need. With `saturates`, no constant is infinite on the chip."""
    matcher, wanted, kept = Matcher(model), set(model.outputs), []
    for operation in reversed(model.operations):
        # A refused node is not among the operations, so what only it reads would otherwise go unchecked.
        if not model.problems and wanted.isdisjoint(operation.outputs):
            continue
        result = operation.outputs[0]
        gives_floats = result in model.types and is_float(model.types[result].dtype)
        if found := gives_floats and (
            _norm(matcher, result) or _gelu(matcher, result) or _attention(matcher, result, saturates)
        ):
            operation = replace(operation, kind=found[0], inputs=found[1], attributes=found[2])
        wanted.update(operation.inputs)
        kept.append(operation)
    return kept[::-1]


def _square(x: Pattern) -> Pattern:
    return [made("Pow", x, 2), made("Mul", x, x)]


def _normalised(x: Pattern) -> Pattern:
    spread = made("Add", made("ReduceMean", _square(x), label="variance"), "eps")
    root = made("Sqrt", spread)
    inverse = [made("Reciprocal", root), made("Div", 1, root), made("Pow", spread, -0.5)]
    bare = [made("Div", x, root), made("Mul", x, inverse)]
    return [made("Add", made("Mul", bare, "weight"), "bias"), made("Mul", bare, "weight"), bare]


_LAYER_NORM = _normalised(made("Sub", "x", made("ReduceMean", "x", label="mean")))
_RMS_NORM = _normalised("x")


def _norm(matcher: Matcher, result: str) -> _Found | None:
    model = matcher.model
    for kind, pattern in (("LayerNormalization", _LAYER_NORM), ("RMSNormalization", _RMS_NORM)):
        for found in matcher.matches(pattern, result):
            shape, eps = model.types[found["x"]].shape, model.scalar(found["eps"])
            axes = {_last_axes(matcher, found[name], len(shape)) for name in ("mean", "variance") if name in found}
            axis = axes.pop()
            if axes or axis is None or eps is None or model.types[result].shape != shape:
                continue
            scales = tuple(found[name] for name in ("weight", "bias") if name in found)
            fits = all(name in model.constants and len(model.types[name].shape) <= len(shape) for name in scales)
            if fits and (kind == "LayerNormalization" or "bias" not in found):
                return kind, (found["x"], *scales), {"axis": axis, "epsilon": eps}
    return None


def _last_axes(matcher: Matcher, mean: str, rank: int) -> int | None:
    """The first axis of a mean that is over the last ones, and keeps them."""
    operation = matcher.producers[mean]
    given = matcher.model.constants.get(operation.inputs[-1], operation.attributes.get("axes", []))
    axes = sorted(int(axis) % rank for axis in given)
    return axes[0] if axes and axes == list(range(axes[0], rank)) and operation.attributes.get("keepdims", 1) else None


def _halved_product(x: Pattern, gate: Pattern) -> Pattern:
    return [
        made("Mul", made("Mul", x, gate), 0.5),
        made("Mul", made("Mul", x, 0.5), gate),
        made("Mul", x, made("Mul", gate, 0.5)),
    ]


_ERF = made("Erf", [made("Div", "x", math.sqrt(2)), made("Mul", "x", math.sqrt(0.5))])
_CUBE = [made("Pow", "x", 3), made("Mul", _square("x"), "x")]
_TANH = made("Tanh", made("Mul", made("Add", "x", made("Mul", _CUBE, 0.044715)), math.sqrt(2 / math.pi)))
_GELUS = {name: _halved_product("x", made("Add", each, 1)) for name, each in (("none", _ERF), ("tanh", _TANH))}


def _gelu(matcher: Matcher, result: str) -> _Found | None:
    for approximate, pattern in _GELUS.items():
        if found := matcher.first(pattern, result):
            return "Gelu", (found["x"],), {"approximate": approximate}
    return None


_SOFTMAX = made("Softmax", "scores", label="softmax")
_WEIGHTS = [_SOFTMAX, *(made(kind, _SOFTMAX) for kind in ("Cast", "Identity", "Dropout"))]
# PyTorch's guard against a row that is masked throughout with -inf.
_GUARDED_WEIGHTS: Pattern = [_WEIGHTS, made("Where", made("IsNaN", _SOFTMAX), 0, _SOFTMAX)]


def _attention(matcher: Matcher, result: str, saturates: bool) -> _Found | None:
    model = matcher.model
    found = matcher.first(made("MatMul", _GUARDED_WEIGHTS if saturates else _WEIGHTS, "v"), result)
    if not found:
        return None
    softmax, shape = matcher.producers[found["softmax"]], model.types[found["softmax"]].shape
    if len(shape) < 3 or softmax.attributes.get("axis", -1 if softmax.version >= 13 else 1) not in (-1, len(shape) - 1):
        return None
    for scores, masks in _unmasked(matcher, found["scores"]):
        scores, scale = _unscaled(matcher, scores)
        if product := matcher.first(made("MatMul", "q", "k"), scores):
            (q, q_scale), (k, k_scale) = (_unscaled(matcher, product[name]) for name in "qk")
            alike = all(model.types[each].shape[:-2] == shape[:-2] for each in (q, k, found["v"]))
            if alike and model.types[scores].shape == shape:
                inputs = (q, k, found["v"], *(masks.get(name, "") for name in ("bias", "more", "keep", "drop", "fill")))
                return ATTENTION, inputs, {"scale": scale * q_scale * k_scale}
    return None


_BIASED: Pattern = [made("Add", made("Add", "scores", "bias"), "more"), made("Add", "scores", "bias"), "scores"]
_MASKINGS: Pattern = [made("Where", "keep", _BIASED, "fill"), made("Where", "drop", "fill", _BIASED), _BIASED]


def _unmasked(matcher: Matcher, scores: str) -> list[tuple[str, Bindings]]:
    return [
        (found["scores"], found)
        for found in matcher.matches(_MASKINGS, scores)
        if "fill" not in found or (matcher.model.scalar(found["fill"]) or 0) <= _MASKED
    ]


def _unscaled(matcher: Matcher, name: str) -> tuple[str, float]:
    """A value without the scalar factors that were last applied to it, and their product."""
    model, scale = matcher.model, 1.0
    while True:
        for found in matcher.matches([made("Mul", "x", "times"), made("Div", "x", "over")], name):
            factor = model.scalar(found.get("times") or found["over"])
            if factor and 0 < factor < math.inf and model.types[found["x"]].shape == model.types[name].shape:
                name, scale = found["x"], scale * factor if "times" in found else scale / factor
                break
        else:
            return name, scale
