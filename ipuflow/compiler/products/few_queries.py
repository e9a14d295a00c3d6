"""From an attention node with very few queries to its plan, and where a cache that it reads should lie."""

from typing import NamedTuple

from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import PlacedTensor
from ipuflow.compiler.layouts.layers import layer_of, with_shape
from ipuflow.compiler.plan.buffers import WORD, line_bytes
from ipuflow.compiler.products.budget import MemoryBudget
from ipuflow.compiler.products.planner import costs
from ipuflow.compiler.products.planner.few_queries import FewQueries, SharedKeys, can_hold_keys
from ipuflow.compiler.products.planner.schedule import SoftmaxOptions
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import STATE
from ipuflow.ir.primitives.products import ATTENTION
from ipuflow.target.layout import LINE, Layout, at_rank

_KEYS, _VALUES = 1, 2  # their places among the operands
_CACHES_SHARE = 0.5  # of the memory that code and evenly spread tensors would leave on a tile


class Offer(NamedTuple):
    work: SharedKeys
    cycles: int  # with those that bring the keys and the values


def softmax_options(node: Node) -> SoftmaxOptions:
    options = node.options
    return SoftmaxOptions(options.scale, options.causal, options.fill, options.safe_softmax)


def _problem(decider: Decider, node: Node) -> FewQueries | None:
    if node.primitive is not ATTENTION or node.options.causal:
        return None
    if any(decider.nodes[operand].dtype != node.dtype for operand in node.inputs[:3]):  # only the matrix unit takes FP8
        return None
    q, k, v = (at_rank(decider.nodes[operand].shape, len(node.shape)) for operand in node.inputs[:3])
    problem = FewQueries(q, k, v, node.dtype)
    return problem if problem.is_suited else None


def reads_as_keys(decider: Decider, reader: int, operand: int) -> bool:
    """Whether a node is attention with very few queries, and the operand is its keys or its values."""
    node = decider.nodes[reader]
    return operand in node.inputs[_KEYS : _VALUES + 1] and _problem(decider, node) is not None


def cache_layout(decider: Decider, reader: int, operand: int, layers: int) -> Layout | None:
    """Where `reads_as_keys` wants an operand that stays on the chip, if so many of them together fit there."""
    node = decider.nodes[reader]
    problem = _problem(decider, node)
    assert problem is not None
    most_lines = _most_stored_lines(decider, node, layers)
    keys = problem.best_keys(decider.tiles, most_lines, decider.strategy.replicates_parameters)
    if keys.lines > most_lines:
        return None
    work = SharedKeys.on(keys, problem, softmax_options(node), decider.tiles)
    return work.keys if operand == node.inputs[_KEYS] else work.values


def _most_stored_lines(decider: Decider, attention: Node, layers: int) -> float:
    """Of one layer's keys on a tile. All the states are taken to be such caches, and to lie on the same tiles."""
    spare = MemoryBudget(decider, range(decider.tiles)).usable - decider.host_bytes / decider.tiles
    own_bytes = decider.nodes[attention.inputs[_KEYS]].nbytes
    all_bytes = max(2 * layers * own_bytes, sum(node.nbytes for node in decider.nodes if node.primitive is STATE))
    allowance = all_bytes / decider.tiles + _CACHES_SHARE * decider.strategy.working_share * spare
    return allowance * own_bytes / all_bytes / line_bytes(attention.dtype)


def offer(decider: Decider, index: int, budget: int) -> Offer | None:
    """The plan for very few queries, if it suits the node and takes no more than `budget` bytes of a tile."""
    node = decider.nodes[index]
    problem = _problem(decider, node)
    if problem is None:
        return None
    operands = node.inputs[_KEYS : _VALUES + 1]
    most_lines = budget / (2 * line_bytes(node.dtype))
    if any(_will_be_stored(decider, operand) for operand in operands):
        most_lines = min(most_lines, _most_stored_lines(decider, node, _stored_alike(decider, node)))
    present = [_present_layout(decider, operand, len(node.shape)) for operand in operands]
    candidates = [problem.best_keys(decider.tiles, most_lines, may_copy) for may_copy in (False, True)]
    if present[0] and can_hold_keys(present[0]):
        candidates.insert(0, present[0])

    def priced(keys: Layout) -> Offer:
        work = SharedKeys.on(keys, problem, softmax_options(node), decider.tiles)
        moving = sum(
            _moving_cycles(now, wanted, node.dtype)
            for now, wanted in zip(present, (work.keys, work.values), strict=True)
        )
        return Offer(work, work.cycles + int(moving))

    offers = [priced(keys) for keys in candidates if keys is present[0] or keys.lines <= most_lines]
    fitting = (candidate for candidate in offers if candidate.work.bytes_on_a_tile <= budget)
    return min(fitting, key=lambda candidate: candidate.cycles, default=None)


def _will_be_stored(decider: Decider, index: int) -> bool:
    """Whether it will stay for good where it is first put."""
    origin = decider.nodes[decider.origin(index)]
    return not decider.found(index) and origin.has(Trait.RESIDENT | Trait.CARRIER)


def _stored_alike(decider: Decider, attention: Node) -> int:
    """How many sets of keys of this size the chip might hold."""
    own_bytes = decider.nodes[attention.inputs[_KEYS]].nbytes
    return max(1, sum(node.nbytes == own_bytes and node.has(Trait.RESIDENT) for node in decider.nodes) // 2)


def _present_layout(decider: Decider, index: int, rank: int) -> Layout | None:
    if layer := layer_of(decider, index):
        return with_shape(layer.layout, at_rank(decider.nodes[index].shape, rank))
    layout = decider.layout_of(index)
    return layout and layout.with_rank(rank)


def _moving_cycles(present: Layout | None, wanted: Layout, dtype: str) -> float:
    if present is None:  # it will be put on those tiles, but each may get only a share
        return wanted.lines * line_bytes(dtype) / WORD if wanted.copies > 1 else 0
    if present.covers(wanted):
        return 0
    sent, received = (layout.lines * line_bytes(dtype) for layout in (present, wanted))
    cycles = costs.exchange_cycles(sent / WORD, received / WORD, 1)
    if present.minor != wanted.minor:
        cycles += costs.transposing_cycles(received, 1)
    return float(cycles)


def decide_few_queries(decider: Decider, index: int, chosen: Offer) -> PlacedTensor:
    node = decider.nodes[index]
    work = chosen.work
    layouts = [work.queries, work.keys, work.values]
    layouts += [work.scores.broadcast_source(decider.nodes[mask].shape) for mask in node.inputs[3:]]
    in_place = {}
    for place in _KEYS, _VALUES:
        layer = layer_of(decider, node.inputs[place])
        needs_no_clearing = layouts[place].shape[-1] % LINE == 0
        if layer and needs_no_clearing and (window := layer.window_in(layouts[place])):
            in_place[place] = window
    wanted = [pair for place, pair in enumerate(zip(node.inputs, layouts, strict=True)) if place not in in_place]
    fetched = iter(decider.fetch(index, wanted))
    operands = [in_place.get(place) or next(fetched) for place in range(len(layouts))]
    tiles = work.scores.tiles.size
    note = f"estimated {chosen.cycles:,} cycles on {tiles} tiles, by dot products, with the keys in {work.parts} parts"
    return decider.compute(index, work, operands, work.result, note=note)
