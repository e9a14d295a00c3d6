"""Reading back the text that a computation prints as, which `printing` describes."""

import ast
import dataclasses
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ipuflow.base.errors import Error
from ipuflow.base.syntax import parse_expression
from ipuflow.ir.nodes import ROOT, Computation, Node
from ipuflow.ir.primitives import PRIMITIVES
from ipuflow.ir.primitives.tiles import KernelArgument
from ipuflow.ir.printing import implied_options
from ipuflow.ir.types import TensorType, Type
from ipuflow.ir.verify import verify
from ipuflow.target.dtypes import DTYPES
from ipuflow.target.packing import Packing

_LINE = re.compile(
    r"(?P<indent> *)(?:%(?P<name>\w+) = )?(?P<op>\w+)\((?P<inputs>(?:%\w+(?:, )?)*)(?P<options>.*)\)"
    r"(?:: (?P<type>[\w\[\], ]*\]|\{[\w\[\], ]*\}))?(?: +@(?P<operation>[\w+.]+))?(?: +#[^()]*)?"
)
_TENSOR_TYPE = re.compile(r"(\w+)\[([\d, ]*)\]")
_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "array": np.array,
    "range": range,
    "TensorType": TensorType,
    "KernelArgument": KernelArgument,
    "Packing": Packing,
}
_NUMBERS = {"inf": math.inf, "nan": math.nan}


class ParseError(Error):
    """Some text is no computation."""


def from_text(text: str) -> Computation:
    """A verified computation. Nodes may have any names, and lines may end in a # comment."""
    nodes: list[Node] = []
    numbers: dict[str, int] = {}
    enclosing = [(-1, ROOT)]  # the indent and the number of each node that the next could lie under
    for line_number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        found = _LINE.fullmatch(line.rstrip())
        if found is None:
            raise ParseError(f"line {line_number} is no node; write one as %y = add(%a, %b): float32[4]")
        indent = len(found["indent"])
        while enclosing[-1][0] >= indent:
            enclosing.pop()
        try:
            nodes.append(_parse_node(found, numbers, region=enclosing[-1][1]))
        except KeyError as unknown:
            raise ParseError(f"line {line_number}: {unknown} is not defined") from None
        except (SyntaxError, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise ParseError(f"line {line_number}: the options of {found['op']} are wrong: {error}") from None
        numbers[found["name"]] = len(nodes) - 1
        enclosing.append((indent, len(nodes) - 1))
    computation = Computation(tuple(nodes))
    verify(computation)
    return computation


def _parse_node(found: re.Match[str], numbers: dict[str, int], region: int) -> Node:
    primitive = PRIMITIVES[found["op"]]
    inputs = tuple(numbers[name] for name in re.findall(r"%(\w+)", found["inputs"]))
    type_ = _parse_type(found["type"] or "{}")
    fields = {field.name for field in dataclasses.fields(primitive.options)}
    options = {name: value for name, value in implied_options(type_).items() if name in fields}
    match parse_expression(f"options({found['options']})"):
        case ast.Call(ast.Name("options"), [], keywords):
            options |= _parse_keywords(keywords)
        case _:
            raise ValueError("each needs a name")
    return Node(primitive.name, inputs, type_, primitive.options(**options), region, found["operation"] or "")


def _parse_type(text: str) -> Type:
    tensors = tuple(
        TensorType(tuple(map(int, re.findall(r"\d+", sizes))), DTYPES[dtype].name)
        for dtype, sizes in _TENSOR_TYPE.findall(text)
    )
    if text.startswith("{"):
        return tensors
    (tensor,) = tensors
    return tensor


def _parse_keywords(keywords: list[ast.keyword]) -> dict[str, Any]:
    return {str(keyword.arg): _parse_literal(keyword.value) for keyword in keywords}


def _parse_literal(tree: ast.expr) -> Any:
    """As `ast.literal_eval`, with a few constructors. Nothing in the text is executed."""
    match tree:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return _NUMBERS[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_parse_literal(operand)
        case ast.Tuple(entries):
            return tuple(map(_parse_literal, entries))
        case ast.List(entries):
            return list(map(_parse_literal, entries))
        case ast.Call(ast.Name(name), arguments, keywords):
            return _CONSTRUCTORS[name](*map(_parse_literal, arguments), **_parse_keywords(keywords))
    raise ValueError(f"{ast.unparse(tree)} is no literal")
