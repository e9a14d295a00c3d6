"""Turning layers that were written out one after another back into a loop, so that they share code and rows."""

import bisect
import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints
from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import FORWARD, ROOT, UPDATING, Computation, Node, operator_of
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import (
    ASSIGN,
    ASSIGN_ROW,
    ITERATED,
    PASS_RESULT,
    READ,
    REPEAT,
    VARIABLE,
    CountedLoop,
    ResultOf,
    Variable,
)
from ipuflow.ir.primitives.host import PARAMETER
from ipuflow.ir.rewrite import Rewriter

_LEAST_SAVING = 48  # nodes. Fewer take little code
_LONGEST_LAYER = 4096
_RUNS_TRIED = 32  # in each stretch of nodes
_CUTS_TRIED = 4  # for each count of layers


class _Run(NamedTuple):
    """Positions from `start` to `end`, whose nodes repeat with a period but for what they read."""

    start: int
    end: int
    period: int

    @property
    def saving(self) -> int:
        return ((self.end - self.start) // self.period - 1) * self.period


@dataclass
class _Loop:
    """A slot is a node's place in a layer, and the number of one of its inputs."""

    layers: list[list[int]]
    carried: dict[int, int | None] = field(default_factory=dict)  # by place, the node that the first layer reads
    previous: dict[tuple[int, int], int] = field(default_factory=dict)  # by slot, a place in the layer before
    iterated: dict[tuple[int, int], tuple[int, ...]] = field(default_factory=dict)  # by slot, each layer's own operand
    kept: set[int] = field(default_factory=set)  # the places whose values, of every layer, are read after the loop

    @property
    def saving(self) -> int:
        return (len(self.layers) - 1) * len(self.layers[0])


def roll_layers(computation: Computation) -> Computation:
    """With a `repeat` for each run of layers that differ only in their parameters.

    In a graph that trains, each layer may have any operands of its own, and may be read afterwards. So the forward
    loop keeps its activations for the backward one, which keeps its gradients for the optimiser.
    """
    loops = [
        loop
        for region, members in computation.children.items()
        if region != ROOT and len(members) > _LEAST_SAVING
        for loop in _Search(computation, members).loops()
    ]
    return _rewritten(computation, loops) if loops else computation


def _signature(node: Node, index: int) -> Hashable:
    """Equal for two nodes if they could be one node of a loop."""
    if (
        node.has(Trait.EFFECT | Trait.FROM_HOST | Trait.CARRIER | Trait.REGION)
        or not node.dtype
        or node.phase == UPDATING
    ):
        return index
    options = [_comparable(value, index) for value in vars(node.options).values()]
    return node.op, node.type, len(node.inputs), *options


def _comparable(value: object, index: int) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    try:
        return hash(value), value, repr(value)  # the last tells 0.0 from -0.0
    except TypeError:
        return index


class _Search:
    def __init__(self, computation: Computation, members: list[int]) -> None:
        self.nodes = computation.nodes
        self.consumers = computation.consumers
        self.members = members
        self.trains = computation.trains
        self.position = {index: position for position, index in enumerate(members)}
        numbers: dict[Hashable, int] = {}
        self.kinds = ints([numbers.setdefault(_signature(self.nodes[index], index), len(numbers)) for index in members])
        self.crossing = self._crossing()
        # For each node that an earlier loop stores end to end with others, the first of them.
        self.stacks: dict[int, int] = {}

    def _crossing(self) -> Ints:
        """How many bytes are live at a cut before each position, but for those that are kept for a later phase."""
        change = np.zeros(len(self.members) + 2, np.int64)
        for position, index in enumerate(self.members):
            is_forward = self.nodes[index].phase == FORWARD
            readers = [i for i in self.consumers[index] if self.nodes[i].phase != UPDATING]
            readers = [i for i in readers if (self.nodes[i].phase == FORWARD) == is_forward]
            last = bisect.bisect_left(self.members, max(readers, default=index))
            size = min(self.nodes[index].nbytes, 1 << 40)
            change[position + 1] += size
            change[last + 1] -= size
        return ints(np.cumsum(change))

    def _runs(self) -> Iterator[_Run]:
        for period in range(1, min(_LONGEST_LAYER, len(self.kinds) // 2) + 1):
            alike = self.kinds[period:] == self.kinds[:-period]
            if np.count_nonzero(alike) >= (least := max(period, _LEAST_SAVING)):
                edges = np.flatnonzero(np.diff(alike, prepend=False, append=False)).reshape(-1, 2)
                for start, end in edges[edges[:, 1] - edges[:, 0] >= least].tolist():
                    yield _Run(start, end + period, period)

    def loops(self) -> Iterator[_Loop]:
        """The loop that saves most, and then those before and after it. Forward ones come before backward ones."""
        waiting = [list(self._runs())]
        while waiting:
            runs = sorted((run for run in waiting.pop() if run.saving >= _LEAST_SAVING), key=lambda run: -run.saving)
            best = self._best_loop(list(filter(self._is_forward, runs)))
            best = best or self._best_loop(list(itertools.filterfalse(self._is_forward, runs)))
            if best:
                yield best
                self._note_stacks(best)
                first, end = self.position[best.layers[0][0]], self.position[best.layers[-1][-1]] + 1
                waiting.append([run._replace(start=max(run.start, end)) for run in runs])
                waiting.append([run._replace(end=min(run.end, first)) for run in runs])

    def _is_forward(self, run: _Run) -> bool:
        return self.nodes[self.members[(run.start + run.end) // 2]].phase == FORWARD

    def _best_loop(self, runs: list[_Run]) -> _Loop | None:
        best = None
        for run in runs[:_RUNS_TRIED]:
            for start in self._starts(run):
                best = self._longest(run._replace(start=start), best.saving + 1 if best else _LEAST_SAVING) or best
        return best

    def _note_stacks(self, loop: _Loop) -> None:
        """A later loop that read only some of its layers' values from such a stack would need a copy of them all."""
        by_place = list(zip(*loop.layers, strict=True))
        for stacked in (*loop.iterated.values(), *by_place):
            self.stacks |= dict.fromkeys(stacked, stacked[0])
        for place, initial in loop.carried.items():  # this one copy cannot be avoided
            if initial is not None:
                self.stacks[initial] = by_place[place][0]

    def _starts(self, run: _Run) -> Iterator[int]:
        """The cheapest cuts that leave the most layers, and then later ones, since a first layer is often unlike."""
        first, spare = run.start, (run.end - run.start) % run.period
        for end in range(run.start + spare + 1, run.end - 2 * run.period + 2, run.period)[:3]:
            yield from sorted(range(first, end), key=lambda start: self._cost_of_cut(start + run.period))[:_CUTS_TRIED]
            first = end

    def _longest(self, run: _Run, least_saving: int) -> _Loop | None:
        """From the run's start, by bisection: if some layers are wired alike, so are fewer."""
        start, end, period = run
        layers = [self.members[first : first + period] for first in range(start, end - period + 1, period)]
        count = ceil_div(least_saving, period) + 1
        most = len(layers)
        found = None
        tried = count
        while count <= most:
            if loop := self._wired(layers[:tried]):
                found, count = loop, tried + 1
            else:
                most = tried - 1
            tried = most if most == len(layers) else (count + most) // 2
        return found

    def _cost_of_cut(self, position: int) -> tuple[int, bool, int]:
        before, after = (self.nodes[index].operation for index in self.members[position - 1 : position + 1])
        return int(self.crossing[position]), before == after, -position

    def _wired(self, layers: list[list[int]]) -> _Loop | None:
        """The layers as a loop, if each reads its inputs as the others do."""
        loop = _Loop(layers)
        start = self.position[layers[0][0]]
        period = len(layers[0])
        for place, copies in enumerate(zip(*layers, strict=True)):
            for number, sources in enumerate(zip(*(self.nodes[copy].inputs for copy in copies), strict=True)):
                # Where each layer's source lies, counted from that layer's start.
                offsets = [
                    self.position[source] - start - turn * period if self.position.get(source, -1) >= start else None
                    for turn, source in enumerate(sources)
                ]
                if not self._connect(loop, (place, number), sources, offsets):
                    return None
        inside = {index for layer in layers for index in layer}
        if self.trains:
            for layer in layers[:-1]:
                loop.kept |= {place for place, i in enumerate(layer) if not inside.issuperset(self.consumers[i])}
        for place, index in enumerate(layers[-1]):
            if place not in loop.kept and not inside.issuperset(self.consumers[index]):
                loop.carried.setdefault(place, None)
        return loop if self.trains or self._is_self_contained(loop, inside) else None

    def _is_self_contained(self, loop: _Loop, inside: set[int]) -> bool:
        """Whether each layer's parameters are read only there, and only the last layer is read from outside."""
        layers = loop.layers
        parameters = [source for sources in set(loop.iterated.values()) for source in sources]
        private = [*parameters, *(index for layer in layers[:-1] for index in layer)]
        if len(set(parameters)) < len(parameters) or not all(inside.issuperset(self.consumers[i]) for i in private):
            return False
        invariant = {
            source
            for place, index in enumerate(layers[-1])
            for number, source in enumerate(self.nodes[index].inputs)
            if (place, number) not in loop.iterated
        }
        return invariant.isdisjoint(parameters)

    def _connect(self, loop: _Loop, slot: tuple[int, int], sources: tuple[int, ...], offsets: list[int | None]) -> bool:
        """Whether a slot reads its own layer, the layer before, one value from outside, or an operand of its own."""
        first, later = offsets[:2]
        period = len(loop.layers[0])
        nodes = [self.nodes[source] for source in sources]
        if any(offset != later for offset in offsets[2:]) or len({node.type for node in nodes}) > 1:
            return False
        if later is not None and later < 0:
            loop.previous[slot] = place = later + period
            return first is None and place >= 0 and loop.carried.setdefault(place, sources[0]) == sources[0]
        if later is not None or len(set(sources)) == 1:
            return first == later
        loop.iterated[slot] = sources
        if self.trains:
            return first is None and len({self.stacks.get(source) for source in sources}) == 1
        return first is None and all(node.primitive is PARAMETER for node in nodes)


def _rewritten(computation: Computation, loops: list[_Loop]) -> Computation:
    # A loop goes where its last node was, which is after all that its layers read.
    ends = {loop.layers[-1][-1]: loop for loop in loops}
    absorbed = {index for loop in loops for layer in loop.layers for index in layer}
    operations = {node.operation for node in computation.nodes}
    numbers = itertools.count(sum(operator_of(operation) == REPEAT.name for operation in operations))

    rewriter = Rewriter(computation, Value)
    for index in range(len(computation.nodes)):
        if index in ends:
            with rewriter.in_place_of(index):
                rewriter.operation = f"{REPEAT.name}_{next(numbers)}"
                _emit_loop(rewriter, ends[index])
        elif index not in absorbed:
            rewriter.keep(index)
    return rewriter.finish()


def _emit_loop(rewriter: Rewriter[Value], loop: _Loop) -> None:
    """Its body is the first layer, and what follows it reads its variables in place of the last layer."""
    nodes, values = rewriter.old.nodes, rewriter.values
    body, last = loop.layers[0], loop.layers[-1]
    loop_operation = rewriter.operation
    variables = {}
    for place, initial in loop.carried.items():
        carried = nodes[body[place]]
        first_value = [] if initial is None else [values[initial]]
        variables[place] = rewriter.emit(VARIABLE, first_value, Variable(carried.shape, carried.dtype))
    kept = {
        place: rewriter.emit(
            VARIABLE, (), Variable((len(loop.layers), *nodes[body[place]].shape), nodes[body[place]].dtype)
        )
        for place in sorted(loop.kept)
    }

    names = (tuple(nodes[index].operation for index in copies) for copies in zip(*loop.layers, strict=True))
    layers = {by_pass[0]: by_pass for by_pass in names if by_pass[0]}
    with rewriter.inside(rewriter.emit(REPEAT, (), CountedLoop(len(loop.layers), tuple(layers.values()))).index):
        stacks = {
            parameters: rewriter.emit(ITERATED, [values[parameter] for parameter in parameters])
            for parameters in dict.fromkeys(loop.iterated.values())
        }
        reads = {place: rewriter.emit(READ, [variables[place]]) for place in sorted(set(loop.previous.values()))}
        by_slot = {slot: stacks[parameters] for slot, parameters in loop.iterated.items()}
        by_slot |= {slot: reads[place] for slot, place in loop.previous.items()}
        for place, index in enumerate(body):
            rewriter.operation = nodes[index].operation
            inputs = [by_slot.get((place, number), value) for number, value in enumerate(rewriter.inputs(index))]
            values[index] = rewriter.copy(index, inputs)
            if place in kept:
                rewriter.emit(ASSIGN_ROW, [kept[place], values[index]])
        rewriter.operation = loop_operation
        for place, variable in variables.items():
            rewriter.emit(ASSIGN, [variable, values[body[place]]])

    for place, variable in variables.items():
        values[last[place]] = rewriter.emit(READ, [variable])
    for place, variable in kept.items():
        rows = rewriter.emit(READ, [variable])
        for position, layer in enumerate(loop.layers):
            rewriter.operation = nodes[layer[place]].operation
            values[layer[place]] = rewriter.emit(PASS_RESULT, [rows], ResultOf(position))
