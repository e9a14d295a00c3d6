"""The user's names, taken out of a graph before it is compiled and put back into what comes of it.

In between, each name is a placeholder that holds its number, so a rename changes no stage's input.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, TypeVar

from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitives.control import ENTRY

_Value = TypeVar("_Value")

_PLACEHOLDER = re.compile("\0([0-9]+)\0")  # any other text that is compiled is printable


def names_of(computation: Computation) -> tuple[str, ...]:
    """Of inputs, outputs, parameters, states, streams and the like. Entry points keep theirs."""
    return tuple(dict.fromkeys(node.name for node in computation.nodes if _is_named(node)))


def without_names(computation: Computation) -> Computation:
    placeholders = {name: f"\0{number}\0" for number, name in enumerate(names_of(computation))}

    def anonymous(node: Node) -> Node:
        return dataclasses.replace(node, options=dataclasses.replace(node.options, name=placeholders[node.name]))

    return Computation(tuple(anonymous(node) if _is_named(node) else node for node in computation.nodes))


def with_names(value: _Value, names: Sequence[str]) -> _Value:
    """Fill in the placeholders of all the text in a value's tuples and dataclasses."""

    def filled(part: Any) -> Any:
        if type(part) is str:
            return _PLACEHOLDER.sub(lambda match: names[int(match[1])], part) if "\0" in part else part
        if type(part) is tuple:
            members = tuple(map(filled, part))
            return part if all(new is old for new, old in zip(members, part, strict=True)) else members
        if dataclasses.is_dataclass(part) and not isinstance(part, type):
            changes = {name: new for name, old in _fields(part) if (new := filled(old)) is not old}
            return dataclasses.replace(part, **changes) if changes else part
        return part

    result: _Value = filled(value)
    return result


def _is_named(node: Node) -> bool:
    return bool(node.name) and node.primitive is not ENTRY


def _fields(record: Any) -> list[tuple[str, Any]]:
    return [(field.name, getattr(record, field.name)) for field in dataclasses.fields(record)]
