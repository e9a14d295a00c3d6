"""A computation as text, which parses back.

    %0 = parameter(name='w'): float16[8, 4]  @parameter_0
    entry(name='run')  @entry_0
      %2 = input(name='x'): float16[3, 8]  @input_0
      %3 = matmul(%2, %0): float16[3, 4]  @matmul_0

A line has a node's primitive, inputs, options, type and operation. The nodes of a region are indented under it. Options
are Python literals; those that have their default value, or that only repeat the type, are left out.
"""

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
from ipuflow.ir.types import NOTHING, TensorType, Type
from ipuflow.ir.verify import verify
from ipuflow.target.dtypes import DTYPES

_INDENT = "  "
_LONGEST_BRIEF_ARRAY = 8
_LINE = re.compile(
    r"(?P<indent> *)(?:%(?P<name>\w+) = )?(?P<op>\w+)\((?P<inputs>(?:%\w+(?:, )?)*)(?P<options>.*)\)"
    r"(?:: (?P<type>[\w\[\], ]*\]|\{[\w\[\], ]*\}))?(?: +@(?P<operation>[\w+]+))?(?: +#[^()]*)?"
)
_TENSOR_TYPE = re.compile(r"(\w+)\[([\d, ]*)\]")
_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "array": np.array,
    "range": range,
    "TensorType": TensorType,
    "KernelArgument": KernelArgument,
}
_NUMBERS = {"inf": math.inf, "nan": math.nan}


class ParseError(Error):
    """Some text is no computation."""


def to_text(computation: Computation, brief: bool = False) -> str:
    """With `brief`, long arrays are shown only by their shapes, and so the text may not parse."""
    depths = {ROOT: -1}
    lines = []
    for index, node in enumerate(computation.nodes):
        depths[index] = depths[node.region] + 1
        arguments = [f"%{source}" for source in node.inputs]
        arguments += [f"{name}={_literal(value, brief)}" for name, value in _stated_options(node).items()]
        line = f"{node.op}({', '.join(arguments)})"
        if node.type != NOTHING:
            line += f": {_type_text(node.type)}"
        if node.type != NOTHING or computation.consumers[index]:
            line = f"%{index} = {line}"
        if node.operation:
            line += f"  @{node.operation}"
        lines.append(_INDENT * depths[index] + line)
    return "\n".join(lines)


def _type_text(type_: Type) -> str:
    return str(type_) if isinstance(type_, TensorType) else "{" + ", ".join(map(str, type_)) + "}"


def _implied_options(type_: Type) -> dict[str, Any]:
    return {"shape": type_.shape, "dtype": type_.dtype} if isinstance(type_, TensorType) else {"results": type_}


def _stated_options(node: Node) -> dict[str, Any]:
    implied = _implied_options(node.type)
    stated = {}
    for field in dataclasses.fields(node.options):
        value, default = getattr(node.options, field.name), implied.get(field.name, field.default)
        if type(value) is not type(default) or _literal(value, brief=True) != _literal(default, brief=True):
            stated[field.name] = value
    return stated


def _literal(value: Any, brief: bool) -> str:
    if isinstance(value, np.ndarray):
        if brief and value.size > _LONGEST_BRIEF_ARRAY:
            return f"<{value.dtype.name}{list(value.shape)}>"
        return f"array({value.tolist()}, '{value.dtype.name}')"
    if not isinstance(value, tuple):
        return repr(value)
    entries = ", ".join(_literal(entry, brief) for entry in value)
    if type(value) is not tuple:
        return f"{type(value).__name__}({entries})"
    return f"({entries},)" if len(value) == 1 else f"({entries})"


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
    options = {name: value for name, value in _implied_options(type_).items() if name in fields}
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
