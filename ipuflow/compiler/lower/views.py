"""The rule for views. It finds where each element lies by doing to addresses what the views do to values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.compiler.decide.work import Gather
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.layouts.relabelling import minor_keeping_lines
from ipuflow.compiler.move.gather import gather, gather_lines
from ipuflow.compiler.move.runs import FILL, element_addresses, line_addresses
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.views import RESHAPE, SELECT, SLICE, TRANSPOSE
from ipuflow.target.dtypes import stored
from ipuflow.target.layout import LINE, in_lines


def emit_gather(builder: PlanBuilder, work: Gather, operands: Sequence[Sharded]) -> Sharded:
    fragment = work.fragment
    if (by_lines := _addresses_of_lines(work, operands)) is not None:
        return gather_lines(builder, work.layout, fragment.result_dtype, by_lines, operands)
    shapes = (declared.shape for declared in fragment.operands)
    addresses = dict(enumerate(map(np.reshape, element_addresses(operands), shapes)))

    fill = b""
    members = list(enumerate(fragment.members, len(operands)))
    last_readers = {source: number for number, node in members for source in node.inputs}
    for number, node in members:
        if node.primitive is CONSTANT:
            fill = np.array(node.options.value, stored(node.dtype)).tobytes()
            addresses[number] = np.broadcast_to(np.int32(FILL), node.shape)
        else:
            assert node.primitive.reference
            addresses[number] = node.primitive.reference(node.options, *(addresses[source] for source in node.inputs))
        for source in {source for source in node.inputs if last_readers[source] == number}:
            del addresses[source]
    number, view = members[-1]
    return gather(builder, work.layout, view.dtype, addresses.pop(number), operands, fill)


def _addresses_of_lines(work: Gather, operands: Sequence[Sharded]) -> AnyArray | None:
    """For a chain of views of one tensor that keeps lines whole, which is a sixteenth of the work."""
    if len(operands) != 1:
        return None
    minor = operands[0].layout.minor
    shape = work.fragment.operands[0].shape
    if -minor > len(shape) or shape[minor] % LINE:
        return None
    addresses = line_addresses(operands)[0].reshape(in_lines(shape, minor))
    for number, node in enumerate(work.fragment.members):
        is_next = node.inputs == (number,) and node.primitive in (RESHAPE, SELECT, SLICE, TRANSPOSE)
        new_minor = minor_keeping_lines(node, [shape], minor) if is_next else None
        if new_minor is None or node.shape[new_minor] % LINE:
            return None
        minor = new_minor
        shape = node.shape
        options = node.options
        if node.primitive is RESHAPE:
            options = replace(options, shape=in_lines(shape, minor))
        elif node.primitive is SLICE and options.axis == len(shape) + minor:
            first = options.kept.start // LINE
            options = replace(options, kept=range(first, first + shape[minor] // LINE))
        elif node.primitive is SELECT and options.axis == len(shape) + minor and options.indices.ndim == 1:
            options = replace(options, indices=options.indices[::LINE] // LINE)
        assert node.primitive.reference
        addresses = node.primitive.reference(options, addresses)
    return addresses if minor == work.layout.minor else None
