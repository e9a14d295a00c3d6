"""Tracing the body of a loop before deciding how its passes will be run."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ipuflow.kernels import integers
from ipuflow.kernels.front.context import Mark
from ipuflow.kernels.front.lanes import without_continues
from ipuflow.kernels.front.memory import Touch
from ipuflow.kernels.front.statements import Interpreter
from ipuflow.kernels.front.variables import (
    Carried,
    Join,
    Names,
    Shape,
    Undefined,
    common_shape,
    from_nodes,
    mismatch,
    nodes_as,
    resolved,
)
from ipuflow.kernels.ir import BasicBlock, SsaLoop, SsaNode


@dataclass
class LoopDraft:
    t: Interpreter
    mark: Mark
    loop: SsaLoop
    carried: dict[str, Carried]
    breaks: Join
    blocks: list[BasicBlock]
    touches: list[Touch]
    has_obstacles: bool
    has_loops: bool

    @property
    def carries_values(self) -> bool:
        return any(variable.phis for variable in self.carried.values())

    def discard(self) -> None:
        self.t.go_back(self.mark)

    def _link_back(self) -> None:
        self.loop.latch = latch = self.t.b.block
        latch.successors.append(self.loop.header)
        self.loop.header.predecessors.append(latch)
        for name, carried in self.carried.items():
            if carried.phis and carried.shape is not None:
                finals = nodes_as(self.t.b, resolved(self.t.names[name]), carried.shape)
                for phi, final in zip(carried.phis, finals, strict=True):
                    phi.args = (*phi.args, final)

    def close_endless(self) -> None:
        """Only `break` and `return` leave."""
        if self.t.is_reachable:
            self._link_back()
        self._arrive()

    def close_counted(self, count: SsaNode, first: SsaNode, stride: int, is_rarely_skipped: bool) -> None:
        """The nodes must have been made in the block before the loop."""
        t = self.t
        b = self.t.b
        loop = self.loop
        guard = self.mark.block
        index = self.loop.index
        assert index
        index.args = (first,)
        if t.is_reachable and count.high > 1:
            self._link_back()
            index.args = (first, b.pure("add", (index, b.constant(stride)), "m"))
            loop.first = first
            loop.stride = stride
            loop.count = count
            with b.at(loop.preheader):
                loop.further = integers.add_constant(b, count, -1)
            self._open_exit()
        else:
            b.loops.remove(loop)
            for block in self.blocks:
                block.loops = tuple(outer for outer in block.loops if outer is not loop)
        t.leave(self.breaks)
        if count.low < 1:
            guard.test = count
            skip = b.open([guard], guard.loops)
            if is_rarely_skipped:
                skip.is_rare = True
                skip.chance = 0
            self.breaks.edges.append((skip, self.mark.names))
        self._arrive()

    def _open_exit(self) -> None:
        """What the last pass hands on arrives in the registers that the next pass would have found it in."""
        b = self.t.b
        exit = b.open([b.block], self.mark.block.loops)
        for name, carried in self.carried.items():
            if carried.phis and carried.shape is not None:
                finals = [b.phi(exit, phi.args[1:], phi) for phi in carried.phis]
                for final, phi in zip(finals, carried.phis, strict=True):
                    final.data = phi
                self.t.names[name] = from_nodes(iter(finals), carried.shape)

    def _arrive(self) -> None:
        for _, names in self.breaks.edges:
            for name, carried in self.carried.items():
                if names.get(name) is carried:
                    names[name] = carried.value() if carried.is_read else carried.initial
        self.t.arrive(self.breaks, self.mark.block)
        self.t.memory.guards = self.mark.guards


def assigned_in(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Tuple | ast.List):
        for item in node.elts:
            yield from assigned_in(item)
    elif isinstance(node, ast.stmt):
        targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
        for child in filter(None, (*targets, *getattr(node, "body", ()), *getattr(node, "orelse", ()))):
            yield from assigned_in(child)


def draft_loop(t: Interpreter, statement: ast.For | ast.While, begin: Callable[[SsaLoop], None]) -> LoopDraft:
    """`begin` starts a pass. Tracing is repeated until each variable has a type that suits every pass."""
    b = t.b
    shapes = dict[str, Shape]()
    assigned = [name for name in dict.fromkeys(assigned_in(statement)) if name in t.names]
    while True:
        mark = t.mark()
        obstacles = t.obstacles
        inner_loops = t.inner_loops
        loop = SsaLoop(b.new_bit(), b.open([mark.block], mark.block.loops))
        loop.header = b.open([loop.preheader], (*mark.block.loops, loop))
        b.loops.append(loop)
        t.memory.forget()
        carried = {name: Carried(b, loop, t.names[name], shapes.get(name)) for name in assigned}
        t.names.update(carried)
        breaks = Join()
        returns = len(t.returns.live_edges())
        run_pass(t, statement, breaks, partial(begin, loop))
        loop.leaves_early = bool(breaks.live_edges()) or len(t.returns.live_edges()) > returns
        spoilt: Names = {}
        if not t.is_reachable or _settle(t.names, carried, breaks, shapes, spoilt):
            blocks = b.blocks[mark.lengths[0] + 1 :]
            touches = t.memory.touches[mark.lengths[2] :]
            has_loops = t.inner_loops > inner_loops
            return LoopDraft(t, mark, loop, carried, breaks, blocks, touches, t.obstacles > obstacles, has_loops)
        t.go_back(mark)
        t.names.update(spoilt)


def run_pass(t: Interpreter, statement: ast.For | ast.While, breaks: Join, begin: Callable[[], None]) -> None:
    saved = (t.continues, t.breaks)
    start = t.b.block
    t.continues = (continues := Join())
    t.breaks = breaks
    try:
        begin()
        t.run(without_continues(statement.body) if t.lanes > 1 and t.choices.is_users else statement.body)
    finally:
        t.continues, t.breaks = saved
    t.leave(continues)
    t.arrive(continues, start)


def _settle(finals: Names, carried: dict[str, Carried], breaks: Join, shapes: dict[str, Shape], spoilt: Names) -> bool:
    """Whether what each pass leaves fits what the next expects. If not, say what to expect instead."""
    is_settled = True
    for name, variable in carried.items():
        if finals[name] is not variable and any(names.get(name) is variable for _, names in breaks.live_edges()):
            variable.value()
        if not variable.is_read or isinstance(start := variable.value(), Undefined):
            continue
        final = resolved(finals[name])
        if (shape := common_shape([start, final])) is None:
            spoilt[name] = final if isinstance(final, Undefined) else mismatch(name, [start, final])
            is_settled = False
        elif shape != variable.shape:
            shapes[name] = shape
            is_settled = False
    return is_settled
