"""NumPy's and PyTorch's spellings of the operators: `x.sum(dim=0)`, `np.where(...)`, `x.view(-1)`.

A spelling is answered only if it has one meaning. Where the two libraries differ, the error names our operator.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ipuflow import ops
from ipuflow.ir.builder import V
from ipuflow.ir.errors import GraphError, graph_error
from ipuflow.ops.arguments import axis_of, checked_dtype
from ipuflow.ops.operands import constant
from ipuflow.ops.ufuncs import UFUNCS

Function: TypeAlias = Callable[..., Any]


class NoSuchAttributeError(GraphError, AttributeError):
    """Still an AttributeError, so that `hasattr` works."""


def _sizes(given: Sequence[Any]) -> Any:
    """Both `x.reshape(2, 3)` and `x.reshape((2, 3))` are allowed."""
    return given[0] if len(given) == 1 else given


def reshape(x: V, *shape: Any) -> V:
    return ops.reshape(x, _sizes(shape))


def transpose(x: V, *axes: Any) -> V:
    if len(axes) == 2 and x.ndim > 2:
        raise graph_error(f"transpose takes all {x.ndim} axes, as in NumPy; to swap two, use x.swapaxes{axes}")
    return ops.transpose(x, _sizes(axes) if axes else None)


def swapaxes(x: V, axis1: int, axis2: int) -> V:
    first = axis_of("swapaxes", x.shape, axis1)
    second = axis_of("swapaxes", x.shape, axis2)
    return ops.transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def _flatten(x: V, start_dim: int = 0, end_dim: int = -1) -> V:
    shape = x.shape or (1,)
    first = axis_of("flatten", shape, start_dim)
    last = axis_of("flatten", shape, end_dim)
    if first > last:
        raise graph_error(f"flatten cannot start at axis {first} and end at {last}; swap the two")
    return ops.reshape(x, (*shape[:first], -1, *shape[last + 1 :]))


def _expand(x: V, *shape: Any) -> V:
    """A size of -1 stays as it is."""
    wanted = _sizes(shape)
    wanted = wanted if isinstance(wanted, Sequence) else [wanted]
    present = [-1] * (len(wanted) - x.ndim) + list(x.shape)
    return ops.broadcast_to(x, [old if new == -1 else new for old, new in zip(present, wanted, strict=False)])


def _to(x: V, dtype: Any) -> V:
    return ops.cast(x, str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype)


def _dot(a: V, b: V) -> V:
    if not all(getattr(operand, "ndim", 0) in (1, 2) for operand in (a, b)):
        raise graph_error("dot is for vectors and matrices; for other shapes, use *, @ or ipu.ops.einsum")
    return ops.matmul(a, b)


def _full_like(x: V, fill_value: float, dtype: Any = None) -> V:
    return constant(x.builder, fill_value, checked_dtype("full_like", x.dtype if dtype is None else dtype), x.shape)


_SYNONYMS: dict[str, Function] = {
    "absolute": ops.abs,
    "arccos": ops.acos,
    "arccosh": ops.acosh,
    "arcsin": ops.asin,
    "arcsinh": ops.asinh,
    "arctan": ops.atan,
    "arctan2": ops.atan2,
    "arctanh": ops.atanh,
    "neg": ops.negative,
    "sub": ops.subtract,
    "mul": ops.multiply,
    "div": ops.divide,
    "pow": ops.power,
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
    "clamp": ops.clip,
    "amax": ops.max,
    "amin": ops.min,
    "mm": ops.matmul,
    "bmm": ops.matmul,
    "unsqueeze": ops.expand_dims,
    "movedim": ops.moveaxis,
}
_COMPOUNDS: dict[str, Function] = {
    "view": reshape,
    "permute": lambda x, *axes: ops.transpose(x, _sizes(axes)),
    "swapaxes": swapaxes,
    "t": ops.transpose,
    "flatten": _flatten,
    "ravel": lambda x: ops.reshape(x, -1),
    "expand": _expand,
    "expand_as": lambda x, other: ops.broadcast_to(x, other.shape),
    "view_as": lambda x, other: ops.reshape(x, other.shape),
    "dot": _dot,
    "masked_fill": lambda x, mask, value: ops.where(mask, value, x),
    "to": _to,
    "type_as": lambda x, other: ops.cast(x, other.dtype),
    "half": lambda x: ops.cast(x, "float16"),
    "float": lambda x: ops.cast(x, "float32"),
    "int": lambda x: ops.cast(x, "int32"),
    "bool": lambda x: ops.cast(x, "bool"),
    "copy": lambda x: x,
    "clone": lambda x: x,
    "detach": ops.detach,
    "contiguous": lambda x: x,
    "dim": lambda x: x.ndim,
    "numel": lambda x: int(x.size),
}
_REDUCTIONS = ("sum", "mean", "max", "min", "prod", "any", "all", "argmax", "argmin", "logsumexp")
_ALONG_AN_AXIS = ("cumsum", "cumprod", "argsort", "topk", "softmax", "log_softmax", "take")
_ARITHMETIC = ("matmul", "relu", "round", "sign", "fmod", "clip")
_TESTS = ("isnan", "isinf", "isfinite", "logical_and", "logical_not", "logical_or", "logical_xor")
_VIEWS = ("squeeze", "broadcast_to", "moveaxis", "flip", "roll", "tile", "tril", "triu", "diagonal")
_METHODS: dict[str, Function] = {
    **{name: ops.OPERATORS[name] for name in (*UFUNCS, *_REDUCTIONS, *_ALONG_AN_AXIS, *_ARITHMETIC, *_TESTS, *_VIEWS)},
    **_SYNONYMS,
    **_COMPOUNDS,
}
_FUNCTIONS: dict[str, Function] = {
    **ops.OPERATORS,
    **_SYNONYMS,
    "swapaxes": swapaxes,
    "ravel": _COMPOUNDS["ravel"],
    "dot": _dot,
    "full_like": _full_like,
    "zeros_like": lambda x, dtype=None: _full_like(x, 0, dtype),
    "ones_like": lambda x, dtype=None: _full_like(x, 1, dtype),
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
}

_KEYWORDS = {"dim": "axis", "dims": "axis", "keepdim": "keepdims", "min": "a_min", "max": "a_max", "diagonal": "k"}
_NO_VALUE = "it has no value until the program runs, so fetch it with g.output"
_INSTEAD = {
    "var": "use ipu.ops.var(x, axis), with ddof=1 for PyTorch's default",
    "std": "use ipu.ops.std(x, axis), with ddof=1 for PyTorch's default",
    "repeat": "use ipu.ops.repeat for NumPy's, or ipu.ops.tile for PyTorch's",
    "repeat_interleave": "use ipu.ops.repeat(x, repeats, axis)",
    "sort": "use ipu.ops.sort for the values, and ipu.ops.argsort for their positions",
    "split": "use ipu.ops.split, which takes the number of parts, or where to cut, and not their sizes",
    "chunk": "use ipu.ops.split(x, chunks, axis)",
    "unbind": "use list(ipu.ops.moveaxis(x, axis, 0))",
    "cat": "use ipu.ops.concatenate",
    "where": "use ipu.ops.where(condition, x, y)",
    "equal": "use x == y, or (x == y).all() for PyTorch's",
    "norm": "use ipu.ops.vector_norm",
    "gather": "use ipu.ops.take_along_axis(x, indices, axis)",
    "index_select": "use ipu.ops.take(x, indices, axis)",
    "scatter_add": 'use ipu.ops.scatter(x, indices, values, axis, reduce="sum")',
    "long": "the chip's integers have 32 bits, so use x.int()",
    "double": "the chip's floats have at most 32 bits, so use x.float()",
    "item": _NO_VALUE,
    "numpy": _NO_VALUE,
    "tolist": _NO_VALUE,
}


def method(x: V, name: str) -> Function:
    """`x.name`, ready to be called."""
    if name not in _METHODS or name in _INSTEAD:
        raise graph_error(f'a tensor has no "{name}"; {_instead_of(name)}', NoSuchAttributeError)

    def call(*arguments: Any, **keywords: Any) -> Any:
        if name in ("max", "min") and "dim" in keywords:
            raise graph_error(f"PyTorch's {name} gives two tensors; use x.a{name}(dim) and x.arg{name}(dim)")
        return _called(name, _METHODS[name], (x, *arguments), keywords)

    return call


def call_for_numpy(name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """`np.name(...)`, where one of the arguments is a tensor."""
    if name not in _FUNCTIONS:
        raise graph_error(f"np.{name} cannot work on a tensor, which has no value yet; {_instead_of(name)}")
    return _called(f"np.{name}", _FUNCTIONS[name], arguments, keywords)


def refusal_for_torch(name: str) -> GraphError:
    return graph_error(
        f"PyTorch's {name} cannot work on a tensor of ipuflow's; give a whole module to ipu.from_torch, "
        f"or else {_instead_of(name)}"
    )


def _called(name: str, function: Function, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    try:
        return function(*arguments, **{_KEYWORDS.get(keyword, keyword): value for keyword, value in keywords.items()})
    except TypeError as error:
        raise graph_error(f"{name} cannot take these arguments: {str(error).rpartition('() ')[2]}") from None


def _instead_of(name: str) -> str:
    if name in _INSTEAD:
        return _INSTEAD[name]
    if name in ops.OPERATORS or name in _SYNONYMS:
        return f"use ipu.ops.{_FUNCTIONS[name].__name__}"
    if name.endswith("_") and name[:-1] in _METHODS:
        return f"it cannot be changed in place, so write x = x.{name[:-1]}(...)"
    return "see docs/reference/operators.md for what tensors can do"
