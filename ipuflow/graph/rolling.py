"""Turning layers that were written out one after another back into a loop, so that they share code and rows."""

import bisect
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints
from ipuflow.graph.nodes import EVERYWHERE, Computation, Node, drop_unused

_LEAST_SAVING = 48  # nodes. Fewer take little code, and each keeps its own rows in a profile
_LONGEST_LAYER = 4096
_RUNS_TRIED, _CUTS_TRIED = 32, 4  # in each stretch of nodes, and for each count of layers
_UNIQUE = ("input", "variable", "read", "iterated")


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
    iterated: dict[tuple[int, int], tuple[int, ...]] = field(default_factory=dict)  # by slot, each layer's parameter

    @property
    def saving(self) -> int:
        return (len(self.layers) - 1) * len(self.layers[0])


def rolled(computation: Computation) -> tuple[Computation, list[int]]:
    """With a `repeat` for each run of layers that differ only in their parameters. Also returns the old node that
    each new one stands for."""
    loops = [
        loop
        for scope, members in computation.children.items()
        if scope != EVERYWHERE and len(members) > _LEAST_SAVING
        for loop in _Search(computation, members).loops()
    ]
    return _rewritten(computation, loops) if loops else (computation, list(range(len(computation.nodes))))


def _signature(node: Node, index: int) -> Hashable:
    if node.has_effect or not node.dtype or node.op in _UNIQUE:
        return index
    options = [(name, _comparable(value, index)) for name, value in node.options.items()]
    return node.op, node.shape, node.dtype, len(node.inputs), *options


def _comparable(value: object, index: int) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    try:
        return hash(value), value, repr(value)  # the last tells 0.0 from -0.0
    except TypeError:
        return index


class _Search:
    def __init__(self, computation: Computation, members: list[int]) -> None:
        self.nodes, self.consumers, self.members = computation.nodes, computation.consumers, members
        self.position = {index: position for position, index in enumerate(members)}
        numbers: dict[Hashable, int] = {}
        self.kinds = ints([numbers.setdefault(_signature(self.nodes[each], each), len(numbers)) for each in members])
        self.crossing = self._crossing()

    def _crossing(self) -> Ints:
        """How many bytes are live at a cut before each position."""
        change = np.zeros(len(self.members) + 2, np.int64)
        for position, index in enumerate(self.members):
            last = bisect.bisect_left(self.members, max(self.consumers[index], default=index))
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
        """The loop that saves most, and then those before and after it."""
        waiting = [list(self._runs())]
        while waiting:
            runs = sorted((run for run in waiting.pop() if run.saving >= _LEAST_SAVING), key=lambda run: -run.saving)
            best = None
            for run in runs[:_RUNS_TRIED]:
                for start in self._starts(run):
                    best = self._longest(run._replace(start=start), best.saving + 1 if best else _LEAST_SAVING) or best
            if best:
                yield best
                first, end = self.position[best.layers[0][0]], self.position[best.layers[-1][-1]] + 1
                waiting.append([run._replace(end=min(run.end, first)) for run in runs])
                waiting.append([run._replace(start=max(run.start, end)) for run in runs])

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
        count, most, found = ceil_div(least_saving, period) + 1, len(layers), None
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
        loop, start, period = _Loop(layers), self.position[layers[0][0]], len(layers[0])
        for place, copies in enumerate(zip(*layers, strict=True)):
            for number, sources in enumerate(zip(*(self.nodes[each].inputs for each in copies), strict=True)):
                # Where each layer's source lies, counted from that layer's start.
                offsets = [
                    self.position[each] - start - turn * period if self.position.get(each, -1) >= start else None
                    for turn, each in enumerate(sources)
                ]
                if not self._connect(loop, (place, number), sources, offsets):
                    return None
        inside = {index for layer in layers for index in layer}
        parameters = [each for sources in set(loop.iterated.values()) for each in sources]
        private = [*parameters, *(index for layer in layers[:-1] for index in layer)]
        if len(set(parameters)) < len(parameters) or not all(inside.issuperset(self.consumers[i]) for i in private):
            return None
        for place, index in enumerate(layers[-1]):
            if not inside.issuperset(self.consumers[index]):
                loop.carried.setdefault(place, None)
        invariant = {
            source
            for place, index in enumerate(layers[-1])
            for number, source in enumerate(self.nodes[index].inputs)
            if (place, number) not in loop.iterated
        }
        return loop if invariant.isdisjoint(parameters) else None

    def _connect(self, loop: _Loop, slot: tuple[int, int], sources: tuple[int, ...], offsets: list[int | None]) -> bool:
        """Whether a slot reads its own layer, the layer before, one value from outside, or a parameter of its own."""
        first, later, period = offsets[0], offsets[1], len(loop.layers[0])
        nodes = [self.nodes[each] for each in sources]
        if any(each != later for each in offsets[2:]) or len({(each.shape, each.dtype) for each in nodes}) > 1:
            return False
        if later is not None and later < 0:
            loop.previous[slot] = place = later + period
            return first is None and place >= 0 and loop.carried.setdefault(place, sources[0]) == sources[0]
        if later is not None or len(set(sources)) == 1:
            return first == later
        loop.iterated[slot] = sources
        return all(each.op == "parameter" and len(each.options) == 1 for each in nodes)


def _rewritten(computation: Computation, loops: list[_Loop]) -> tuple[Computation, list[int]]:
    old, nodes, origins = computation.nodes, list[Node](), list[int]()
    number: dict[int, int] = {}

    def add(node: Node, origin: int) -> int:
        nodes.append(node)
        origins.append(origin)
        return len(nodes) - 1

    def write(loop: _Loop) -> None:
        body, last = loop.layers[0], loop.layers[-1]
        outer, name = number.get(old[body[0]].scope, old[body[0]].scope), f"repeat_of{body[0]}"

        def like(op: str, origin: int, scope: int, *inputs: int) -> int:
            return add(Node(op, inputs, old[origin].shape, old[origin].dtype, {}, scope, name), origin)

        variables = {
            place: like("variable", body[place], outer, *([] if initial is None else [number[initial]]))
            for place, initial in loop.carried.items()
        }
        scope = add(Node("repeat", (), options={"count": len(loop.layers)}, scope=outer, operation=name), body[0])
        stacks = {
            sources: like("iterated", sources[0], scope, *(number[each] for each in sources))
            for sources in dict.fromkeys(loop.iterated.values())
        }
        reads = {place: like("read", body[place], scope, variables[place]) for place in set(loop.previous.values())}
        given = {slot: stacks[sources] for slot, sources in loop.iterated.items()}
        given |= {slot: reads[place] for slot, place in loop.previous.items()}
        for place, index in enumerate(body):
            inputs = tuple(given.get((place, each), number[source]) for each, source in enumerate(old[index].inputs))
            number[index] = add(replace(old[index], inputs=inputs, scope=scope), index)
        for place, variable in variables.items():
            add(Node("assign", (variable, number[body[place]]), scope=scope, operation=name), body[place])
        for place, variable in variables.items():
            number[last[place]] = like("read", last[place], outer, variable)

    # A loop goes where its last node was, which is after all its parameters.
    ends = {loop.layers[-1][-1]: loop for loop in loops}
    absorbed = {index for loop in loops for layer in loop.layers for index in layer}
    for index, node in enumerate(old):
        if index in ends:
            write(ends[index])
        elif index not in absorbed:
            inputs = tuple(number[each] for each in node.inputs)
            number[index] = add(replace(node, inputs=inputs, scope=number.get(node.scope, node.scope)), index)
    result, kept = drop_unused(nodes)
    return result, [origins[each] for each in kept]
