"""The rule for elementwise work: one generated kernel."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from ipuflow.compiler.decide.work import Elementwise
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.kernelgen import fusion
from ipuflow.compiler.kernelgen.checked import CheckedExpression, estimated_cycles, versions
from ipuflow.compiler.kernelgen.expressions import Walk
from ipuflow.compiler.kernelgen.fragments import Fragment
from ipuflow.compiler.kernelgen.kernel_writer import KernelWriter, Level, merged, vector_type
from ipuflow.compiler.plan.buffers import WORD, Sharded, element_bits
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.elementwise import WHERE
from ipuflow.target.dtypes import FLOAT8S, widened_dtype
from ipuflow.target.layout import LINE, at_rank

_REGISTER_PAIR_BITS = 64
_HEAVY = 6  # cycles for two elements, from which loads cost nothing, and one loop over whole lines is quickest
_MANY_ROWS = 24
_LOOP_CYCLES = 14  # to start an inner loop
_LARGE_SHARD_BYTES = 64 << 10  # when memory is short, a larger one is worth computing in place, though that is slower


def emit_elementwise(builder: PlanBuilder, work: Elementwise, operands: Sequence[Sharded]) -> list[Sharded]:
    layout = work.layout
    kernel = KernelWriter(builder, layout)
    if work.has_target:
        target, *operands = operands
        is_in_place = any(operand.buffer == target.buffer for operand in operands)
        _write_kernel(kernel, work.fragment, target, operands, may_redo=not is_in_place)
        return []
    result = builder.allocate("result", layout, work.fragment.result_dtype)
    _write_kernel(kernel, work.fragment, result, operands, builder.is_roomy or result.shard_bytes <= _LARGE_SHARD_BYTES)
    if not kernel.has_quick_version:
        builder.may_overwrite(result, [operand for operand in operands if operand.layout.shape == layout.shape])
    return [result]


def _write_kernel(
    kernel: KernelWriter, fragment: Fragment, result: Sharded, operands: Sequence[Sharded], may_redo: bool
) -> None:
    guard = _guard(fragment, result, operands)
    if guard is not None:
        fragment = replace(fragment, members=fragment.members[:-1])
    expressions = []
    for kind in versions(kernel, fragment, may_redo):
        is_checked = kind is CheckedExpression
        lanes = 2 if is_checked else _lanes(fragment)
        stored_lanes = max(lanes, _least_store(result.dtype, is_checked))
        walk = Walk(kernel, result.layout, lanes, stored_lanes // lanes)
        walk.result(result)
        expression = kind(walk, fragment, operands)
        with nullcontext() if guard is None else kernel.suite(f"if x{guard}[0] != 0"), _loops(walk, fragment) as at:
            values = list(map(expression.at, walk.in_a_pass(at)))
            value = values[0] if len(values) == 1 else _joined(values, result.dtype, lanes)
            kernel.write(f"out[{at['out']}] = {value}")
        expressions.append(expression)
    kernel.call(expression.name, estimated_cycles(expressions), expression.flops)


def _guard(fragment: Fragment, result: Sharded, operands: Sequence[Sharded]) -> int | None:
    """For `x = where(scalar, new, x)`, the scalar's number among the operands. The kernel then tests it just once."""
    last = fragment.members[-1]
    if last.primitive is not WHERE:
        return None
    condition, new, old = last.inputs
    is_scalar = condition < len(operands) and math.prod(operands[condition].layout.shape) == 1
    is_result = old < len(operands) and (operands[old].buffer, operands[old].offset) == (result.buffer, result.offset)
    comes_just_before = new == len(operands) + len(fragment.members) - 2 >= len(operands)
    is_loaded_alone = result.layout.shape[result.layout.minor] > 1  # and not as a vector
    return condition if is_scalar and is_result and comes_just_before and is_loaded_alone else None


def _joined(values: Sequence[str], dtype: str, lanes: int) -> str:
    """One vector of several. Any of them may be a scalar, if all its operands are broadcast."""
    vectors = (f"{vector_type(dtype, lanes)}({value})" for value in values)
    return f"{vector_type(dtype, lanes * len(values))}({', '.join(vectors)})"


def _least_store(dtype: str, is_checked: bool) -> int:
    """In elements. The chip stores only whole words, and narrows to FP8 quickest eight at a time."""
    if dtype in FLOAT8S and not is_checked:
        return 8
    return 8 * WORD // element_bits(dtype)


@contextmanager
def _loops(walk: Walk, fragment: Fragment) -> Iterator[dict[str, str]]:
    """Where it pays, each worker takes some columns and goes down their rows, as for the scale and bias of a norm.

    Then it does the work that is the same for all rows only once. A bias and an activation take a whole line in each
    pass instead, so that the loop over the rows is started less often.
    """
    layout = walk.layout
    strips, *rows, line = walk.levels()
    longest = max(rows, key=lambda level: level.passes)
    work = sum(map(fusion.cycles, fragment.members))
    rank = len(layout.shape)
    by_column = [node for node in fragment.members if at_rank(node.shape, rank)[layout.minor] == math.prod(node.shape)]
    saved = sum(map(fusion.cycles, by_column))
    along_rows = (work + _LOOP_CYCLES / 2 / line.passes) / longest.utilisation
    down_columns = (work - saved + _LOOP_CYCLES / longest.passes) / Level(strips.passes * line.passes, {}).utilisation
    if saved and layout.shape[layout.minor] >= LINE and down_columns < along_rows:
        with walk.kernel.shared_pair(strips, line) as column, walk.kernel.loops(rows, column, shared=False) as at:
            yield at
    elif walk.lanes == 4 and work >= _HEAVY and longest.passes >= _MANY_ROWS and len(merged([*rows, line])) > 1:
        with walk.kernel.loops([strips, *rows]) as row, walk.kernel.unrolled(line, row) as at:
            yield at
    else:
        with walk.kernel.loops(walk.levels()) as at:
            yield at


def _lanes(fragment: Fragment) -> int:
    """As many as fill a pair of registers, if every value has one dtype and needs no wider one; otherwise two.

    A comparison's result takes the width of its operands, unless it is stored.
    """
    dtypes = {operand.dtype for operand in fragment.operands} | {fragment.result_dtype}
    dtypes |= {node.dtype for node in fragment.members if node.dtype != "bool"}
    dtypes = set(map(widened_dtype, dtypes))
    if len(dtypes) == 1 and all(fusion.cycles(node) <= 1 or node.has(Trait.NARROW) for node in fragment.members):
        return _REGISTER_PAIR_BITS // element_bits(dtypes.pop())
    return 2
