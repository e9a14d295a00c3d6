"""Whether causal attention is done in bands of queries, and where its operands and its result then lie."""

import math

from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import PlacedTensor
from ipuflow.compiler.plan.buffers import WORD, line_bytes
from ipuflow.compiler.plan.spread import spread
from ipuflow.compiler.products.planner import costs
from ipuflow.compiler.products.planner.attention import AttentionProblem
from ipuflow.compiler.products.planner.bands import best_bands
from ipuflow.compiler.products.planner.operands import Placed, ProductOperand
from ipuflow.target.layout import LINE, Layout

_LEAST_CYCLES = 16_000  # of attention in one piece. Below this, joining the bands would cost more than they save
_MOST_SHARE = 0.85  # of those cycles. The bands' estimates leave out copies within tiles, and waits for each other
_JOINING_CYCLES = 2  # for each word of the result on a tile: it is moved, and some of it is copied


def decide_in_bands(
    decider: Decider, index: int, whole: AttentionProblem, cycles: int, budget: int
) -> PlacedTensor | None:
    """None if it is as quick in one piece, which takes `cycles`."""
    if not whole.softmax.is_causal or whole.q.outer <= LINE or cycles < _LEAST_CYCLES or not decider.strategy.is_roomy:
        return None
    node = decider.nodes[index]
    operands = list(zip(node.inputs, whole.operands, strict=True))
    layouts = [_layout_for_bands(decider, source, operand) for source, operand in operands]
    result_bytes = node.nbytes // decider.tiles
    work = best_bands(whole, layouts, decider.tiles, budget - 2 * result_bytes)
    if work is None:
        return None
    total = work.cycles + costs.EMPTY_PHASE + _JOINING_CYCLES * result_bytes / WORD
    total += sum(_preparing_cycles(decider, source, operand) for source, operand in operands)
    if total > _MOST_SHARE * cycles:
        return None

    fetched = decider.fetch(index, list(zip(node.inputs, layouts, strict=True)))
    note = f"estimated {int(total):,} cycles, as {work}"
    return decider.compute(index, work, fetched, work.result_layout(decider.tiles), note=note)


def _layout_for_bands(decider: Decider, source: int, operand: ProductOperand) -> Layout:
    """Its lines are turned only once, and not for each band."""
    present = decider.layout_of(source)
    if present and present.minor == operand.minor:
        return present.with_rank(len(operand.shape))
    return spread(operand.shape, decider.tiles, minor=operand.minor)


def _preparing_cycles(decider: Decider, source: int, operand: ProductOperand) -> float:
    """To bring an operand to that layout."""
    size = math.prod(operand.shape) * line_bytes(operand.dtype) / LINE
    if isinstance(operand.place, Placed) and operand.place.is_transposed:
        return float(costs.transposing_cycles(size, decider.tiles))
    return size / WORD / decider.tiles if decider.needs_work(source) else 0
