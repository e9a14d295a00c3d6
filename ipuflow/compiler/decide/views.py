"""Layouts for views. A whole chain of them becomes one gather, straight into the layout that a consumer wants."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ipuflow.compiler.decide.work import Gather
from ipuflow.compiler.kernelgen.fragments import cut_out
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import PlacedTensor
from ipuflow.compiler.layouts.relabelling import minor_keeping_lines
from ipuflow.compiler.plan.spread import spread, subdivide
from ipuflow.compiler.plan.squares import in_squares
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.target.dtypes import numpy_dtype
from ipuflow.target.layout import LINE, Layout, at_rank


class _Chain(NamedTuple):
    members: list[int]  # deferred views, and constants of one value, with producers first
    sources: dict[int, PlacedTensor]  # by node


def place_view(decider: Decider, index: int, layout: Layout) -> PlacedTensor:
    node = decider.nodes[index]
    chain = _chain(decider, index, layout.minor)
    natural = decider.minor_of(index)
    if natural and natural != layout.minor and node.shape[natural] >= LINE // 2:  # turning squares is far quicker
        layout, _ = in_squares(layout.shape, decider.tiles, natural, layout.minor)
    elif layout.copies > 1 and _minor_of_whole_lines(decider, chain) != layout.minor:  # the copies share the picking
        layout = subdivide(layout)
    return _gather(decider, index, chain, layout)


def decide_lines_along(decider: Decider, index: int) -> PlacedTensor:
    node = decider.nodes[index]
    (source,) = node.inputs
    value = decider.found(source)
    if value and value.layout.minor == node.options.minor:
        return value
    return decider.fetch(index, [(source, spread(node.shape, decider.tiles, minor=node.options.minor))])[0]


def is_deferred_view(decider: Decider, index: int) -> bool:
    """Whether its value is still to be gathered. The host does some reshapes itself."""
    is_view = decider.nodes[index].has(Trait.VIEW) and index not in decider.host_reshapes.sent
    return is_view and not decider.found(index)


def gather_view(decider: Decider, index: int, layout: Layout) -> PlacedTensor:
    """A deferred view, in just this layout."""
    return _gather(decider, index, _chain(decider, index, layout.minor), layout)


def _gather(decider: Decider, index: int, chain: _Chain, layout: Layout) -> PlacedTensor:
    work = Gather(cut_out(decider.nodes, list(chain.sources), chain.members), layout)
    sources = list(chain.sources.values())
    result = decider.compute(index, work, sources, layout, cause=f"move the data of {decider.nodes[index].operation}")
    # If it turns out that every element stays where it is, the result is only another name for its source.
    alike = [source.storage for source in sources if math.prod(source.layout.shape) == math.prod(layout.shape)]
    decider.may_alias[result.storage] = set(alike).union(*(decider.may_alias.get(storage, ()) for storage in alike))
    return result


def _chain(decider: Decider, index: int, minor: int) -> _Chain:
    """The views that end in a node, whose lines are to run along `minor`. It gives their sources places."""
    nodes = decider.nodes
    reached: set[int] = set()
    waiting = list(nodes[index].inputs)
    while waiting:
        if (operand := waiting.pop()) not in reached:
            reached.add(operand)
            if is_deferred_view(decider, operand):
                waiting += nodes[operand].inputs

    chain = _Chain([], {})
    fill = None
    for operand in sorted(reached):
        node = nodes[operand]
        if node.primitive is CONSTANT and fill in (
            None,
            bits := np.array(node.options.value, numpy_dtype(node.dtype)).tobytes(),
        ):
            fill = bits
            chain.members.append(operand)
        elif is_deferred_view(decider, operand):
            chain.members.append(operand)
        else:
            chain.sources[operand] = _place_source(decider, operand, index, minor)
    chain.members.append(index)
    return chain


def _place_source(decider: Decider, source: int, view: int, minor: int) -> PlacedTensor:
    """If it is deferred, with its lines running as the view's will."""
    if value := decider.found(source):
        return value
    shape = at_rank(decider.nodes[source].shape)
    suited = (axis for axis in range(-1, -1 - len(shape), -1) if decider.minor_of(view, {source: axis}) == minor)
    return decider.place(source, spread(shape, decider.tiles, minor=next(suited, None)))


def _minor_of_whole_lines(decider: Decider, chain: _Chain) -> int | None:
    """The axis of the chain's result along which its sources' lines stay whole, if there is one."""
    nodes = decider.nodes
    minors: dict[int, int | None] = {index: value.layout.minor for index, value in chain.sources.items()}
    for member in chain.members:
        operands: Sequence[int] = nodes[member].inputs
        given = {minors[operand] for operand in operands if operand in minors}  # a constant suits any axis
        if len(given) == 1 and (minor := given.pop()):
            minors[member] = minor_keeping_lines(nodes[member], [nodes[operand].shape for operand in operands], minor)
        elif any(operand in minors for operand in operands):
            minors[member] = None
    return minors.get(chain.members[-1])
