"""From a plan, its addresses and its rows to a program for each tile, and to the calls that the host makes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import ints
from ipuflow.compiler.backend.frame import Frame, Port, Resolved
from ipuflow.compiler.backend.route import outgoing_bases
from ipuflow.compiler.backend.step_table import operation_names, step_table
from ipuflow.compiler.backend.tile_code import FIRST_ARGUMENT, Opcode, advancing, closing_loop, op, setting
from ipuflow.compiler.kernelgen.fusion import fuse
from ipuflow.compiler.memory.placement import Placement
from ipuflow.compiler.memory.runtime import StateWord
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.plan.buffers import HostTensor, Word
from ipuflow.compiler.plan.stamps import NO_STAMPS, stamp_layout
from ipuflow.compiler.plan.steps import (
    ComputeStep,
    EntryPlan,
    ExchangeStep,
    HostCopyStep,
    IfStep,
    RepeatStep,
    Step,
    WhileStep,
    step_count,
)
from ipuflow.compiler.plan.timeouts import cycle_allowance
from ipuflow.exchange.rows import Rows
from ipuflow.formats import package as formats
from ipuflow.formats.stamps import RESTORE, STATES, Profiling
from ipuflow.ir.nodes import ROOT, Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import REPEAT
from ipuflow.ir.primitives.host import INPUT, PARAMETER
from ipuflow.ir.primitives.tiles import MAP
from ipuflow.target.dtypes import SHORT_NAMES
from ipuflow.target.isa.registers import SupervisorCsr
from ipuflow.target.layout import Cuts


def resolve(
    computation: Computation, plan: Plan, placement: Placement, rows: dict[int, Rows], profiling: Profiling
) -> Resolved:
    """The computation only lends its names, to profiles and to reports of faults."""
    resolver = _Resolver(plan, placement, rows)
    resolver.start_up(takes_seed=any(node.has(Trait.RANDOM) or node.primitive is MAP for node in computation.nodes))
    for entry in plan.entries:
        resolver.entry(entry, profiling)
    buffers = tuple(
        formats.StoredHostBuffer(array.name, SHORT_NAMES[array.dtype], array.shape) for array in plan.host_buffers
    )
    allowance = cycle_allowance(plan, rows)
    operations = operation_names(computation)
    steps = step_table(computation, plan, rows)
    resolved = resolver.frame.finish(placement.code_regions(), allowance, steps.tiles_used, operations, buffers)
    extension = _with_host_conversions(resolved.package.ipuflow, computation)
    extension = replace(extension, fused=_fused(computation), rolled=tuple(_rolled(computation)))
    return replace(resolved, package=replace(resolved.package, ipuflow=extension), steps=steps)


def _fused(computation: Computation) -> tuple[formats.Fused, ...]:
    """A kernel that raises an error gives only a place among its members."""
    fusions = fuse(computation).items()
    return tuple(formats.Fused(node, tuple(fusion.members)) for node, fusion in fusions if fusion.members)


def _rolled(computation: Computation) -> Iterator[formats.Rolled]:
    """An error in a rolled loop names its layer, from the loop's counter."""
    depths = {ROOT: 0}  # by region, how many loops its nodes lie in
    for index, node in enumerate(computation.nodes):
        depths[index] = depths[node.region] + int(node.has(Trait.LOOP))
        if node.primitive is REPEAT and node.options.layers:
            counter = StateWord.COUNTERS.address + 4 * depths[node.region]
            by_layer = zip(*node.options.layers, strict=True)
            operations = tuple(operation for layer in by_layer for operation in layer)
            stop = computation.children[index][-1] + 1
            yield formats.Rolled(index + 1, stop, counter, node.options.count, operations)


def _with_host_conversions(extension: formats.Extension, computation: Computation) -> formats.Extension:
    """Tell a session which arrays it is to join or rearrange, and which other dtypes it may take for inputs."""
    joined = tuple(
        formats.Joined(name, tuple(formats.Part(*part) for part in node.options.parts), node.options.parts_axis == 0)
        for name, node in computation.named(PARAMETER).items()
        if node.options.parts
    )
    accepts = {name: node.options.accepts for name, node in computation.named(INPUT).items() if node.options.accepts}
    entries = (
        replace(
            entry, accepted=tuple(formats.Accepted(name, accepts[name]) for name in entry.inputs if name in accepts)
        )
        for entry in extension.entries
    )
    sent = computation.named(PARAMETER)  # by the name of the binding
    for entry in computation.entries:
        prefix = "" if entry == formats.RUN else f"{entry}/"
        sent = sent | {prefix + name: node for name, node in computation.named_in(entry, INPUT).items()}
    views = {name: tuple(formats.View(*step) for step in node.options.views) for name, node in sent.items()}
    layouts = tuple(replace(layout, views=views.get(layout.name, ())) for layout in extension.layouts)
    return replace(extension, joined=joined, entries=tuple(entries), layouts=layouts)


class _Resolver:
    def __init__(self, plan: Plan, placement: Placement, rows: dict[int, Rows]) -> None:
        self.plan = plan
        self.placement = placement
        self.rows = rows
        self.frame = Frame(plan.tiles, len(plan.entries))
        self.writer = self.frame.writer
        self.everyone = self.frame.everyone
        self.addresses: list[int] = placement.addresses.tolist()
        self.number = self.entry_start = 0  # of the next step, and of its entry point's first
        self.depth = self.branches = 0  # how many loops and branches lie around it
        self.stamps = NO_STAMPS

    def start_up(self, takes_seed: bool) -> None:
        for index, buffer in enumerate(self.plan.buffers):
            address = self.addresses[index]
            size = int(self.placement.sizes[index])
            blank = self.placement.present[index] & buffer.persists
            if buffer.contents:
                blank[buffer.contents.tiles] = False
                for tile, data in zip(buffer.contents.tiles.tolist(), buffer.contents.data, strict=True):
                    self.writer.add_data(tile, address, data.tobytes().ljust(size, b"\0"))
            self.writer.call(np.flatnonzero(blank), "clear_words", address, size)
        self.frame.initialize([self._port(tensor, to_tiles=True) for tensor in self.plan.parameters], takes_seed)

    def entry(self, entry: EntryPlan, profiling: Profiling) -> None:
        self.stamps = stamp_layout(entry, profiling)
        self.entry_start = self.number
        inputs = [self._port(tensor, to_tiles=True) for tensor in entry.inputs]
        outputs = [self._port(tensor, to_tiles=False) for tensor in entry.outputs]
        # A run that can be restored must draw the same numbers afterwards.
        reseeds = any(other.name == RESTORE for other in self.plan.entries) and entry.name not in (STATES, RESTORE)
        with self.frame.entry(entry.name, inputs, outputs, self.stamps, self.addresses[-1], reseeds):
            self._steps(entry.steps)

    def _steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self.writer.node = step.node
            match step:
                case ComputeStep():
                    self._compute(step)
                case ExchangeStep():
                    self._exchange(step)
                case HostCopyStep():
                    self._host_copy(step)
                case RepeatStep():
                    self._repeat(step)
                case WhileStep():
                    self._while(step)
                case IfStep():
                    self._if(step)
            self.writer.node = step.node
            if self.stamps.is_per_step:
                self._stamp(step)
            self.number += 1

    def _stamp(self, step: Step) -> None:
        """Inside a loop or a branch, a tile that had nothing to do spends no time on saying so."""
        tiles = np.flatnonzero(self._involved([step])) if self.depth or self.branches else self.everyone
        number = self.number - self.entry_start
        once = "_once" if self.depth else ""
        self.writer.call(tiles, f"stamp{once}", self.addresses[-1] + 4 * (number + 1))
        if number in self.stamps.coarse:
            self.writer.call(tiles, f"coarse_stamp{once}", self._count_address(self.stamps.coarse[number]))

    def _count_address(self, place: int) -> int:
        return self.addresses[-1] + 4 * (self.stamps.stamps + place)

    def _involved(self, steps: Sequence[Step]) -> NDArray[np.bool_]:
        """The tiles that have anything to do. All have, if there is a barrier or a choice."""
        involved = np.zeros(self.plan.tiles, bool)
        for step in steps:
            if isinstance(step, ComputeStep):
                involved[step.tiles] = True
            else:
                involved |= self._involved(step.body) if isinstance(step, RepeatStep) else True
        return involved

    def _compute(self, step: ComputeStep) -> None:
        starts = [self.addresses[buffer] for buffer in step.buffers]
        starts += [0] * (step.arguments.shape[1] - len(starts))
        positions = step.positions or range(len(starts))
        columns = np.argsort(positions).tolist()
        arguments = list((step.arguments + ints(starts)).T[columns])
        self.writer.call_kernel(step.tiles, step.kernel, arguments, list(map(step.advance_of, columns)), step.extents)

    def _exchange(self, step: ExchangeStep) -> None:
        rows = self.rows[self.number]
        lengths = np.diff(rows.edges)
        busy = np.flatnonzero(lengths)
        if not len(busy):  # a barrier at which nobody waits is an error
            return
        bases = outgoing_bases(step, self.placement, self.plan.tiles)
        put_base = op(Opcode.PUT, register=FIRST_ARGUMENT, tag=SupervisorCsr.OUTGOING_BASE)
        for advance in dict.fromkeys(move.advance for move in step.moves if move.advance):
            senders = [move.packed.senders for move in step.moves if move.advance == advance]
            tiles = np.unique(np.concatenate(senders))
            self.writer.add(tiles, *setting([bases[tiles]]), *advancing(0, advance), put_base)
        self.writer.add_tables(lengths, rows.words[: rows.edges[-1]])
        self.writer.add(busy, op(Opcode.ROW, lengths[busy], FIRST_ARGUMENT), self.writer.calling("exchange"))
        self.writer.call(np.flatnonzero(lengths == 0), "sit_out")
        self.writer.add(np.flatnonzero(bases), *setting([0]), put_base)  # all other rows hold whole addresses

    def _host_copy(self, step: HostCopyStep) -> None:
        index = [op(Opcode.SET, step.index.first, FIRST_ARGUMENT + 1), *advancing(1, step.index.advance)]
        if step.index.word:
            index.append(op(Opcode.LOAD, self._address(step.index.word), FIRST_ARGUMENT + 2))
        port = self._port(step.tensor, step.to_tiles)
        self.frame.request(step.kind, port, step.to_tiles, step.index.tile, index, step.tensor.value.advance)

    def _repeat(self, step: RepeatStep) -> None:
        tiles = np.flatnonzero(self._involved(step.body))
        top = self.writer.label()
        self.writer.add(tiles, op(Opcode.LABEL, tag=top))
        self.depth += 1
        self._steps(step.body)
        self.depth -= 1
        self.writer.add(tiles, *closing_loop(top, self.depth, step.count))

    def _while(self, step: WhileStep) -> None:
        top, end = self.writer.label(), self.writer.label()
        self.writer.add(self.everyone, op(Opcode.LABEL, tag=top))
        self.depth += 1
        self._steps(step.condition)
        self.writer.add(self.everyone, op(Opcode.UNLESS, self._address(step.predicate), tag=end))
        self._count_branch(step, self.number + step_count(step.body), 1, is_in_loop=self.depth > 1)
        self._steps(step.body)
        self.depth -= 1
        again = op(Opcode.PASS, 0, FIRST_ARGUMENT, self.depth), op(Opcode.JUMP, tag=top)
        self.writer.add(self.everyone, *again, op(Opcode.LABEL, tag=end), op(Opcode.LEAVE, tag=self.depth))

    def _if(self, step: IfStep) -> None:
        otherwise, end = self.writer.label(), self.writer.label()
        self.writer.add(self.everyone, op(Opcode.UNLESS, self._address(step.predicate), tag=otherwise))
        number = self.number + step_count([step]) - 1
        self.branches += 1
        self._count_branch(step, number, 0, is_in_loop=self.depth > 0)
        self._steps(step.then)
        self.writer.add(self.everyone, op(Opcode.JUMP, tag=end), op(Opcode.LABEL, tag=otherwise))
        self._count_branch(step, number, 1, is_in_loop=self.depth > 0)
        self._steps(step.otherwise)
        self.branches -= 1
        self.writer.add(self.everyone, op(Opcode.LABEL, tag=end))

    def _count_branch(self, step: Step, number: int, side: int, is_in_loop: bool) -> None:
        """All tiles take the same way, so the first counts for them. In a loop each needs the stamp of its start."""
        if place := self.stamps.branches.get((number - self.entry_start, side)):
            self.writer.node = step.node
            tiles = self.everyone if is_in_loop else self.everyone[:1]
            self.writer.call(tiles, "count_pass", self._count_address(place))

    def _address(self, word: Word) -> int:
        return self.addresses[word.buffer] + word.offset

    def _port(self, tensor: HostTensor, to_tiles: bool) -> Port:
        value = tensor.value
        layout = value.layout
        holders = layout.holders.tiles if to_tiles else layout.holders.tiles[:, :1]  # the host reads only one copy
        row_offsets = np.repeat(np.arange(tensor.rows) * value.shard_bytes, holders.size)
        holders = np.tile(holders, (tensor.rows, 1))
        slices = np.empty((holders.size, 4), np.int64)
        slices[:] = 0, self.addresses[value.buffer] + value.offset, 0, value.shard_bytes
        slices[:, 0] = self.frame.physical[holders.ravel()]
        slices[:, 1] += row_offsets
        slices[:, 2] = np.repeat(np.arange(len(holders)) * value.shard_bytes, holders.shape[1])
        port = Port.plain(tensor.name, SHORT_NAMES[value.dtype], tensor.shape, slices)
        shape = layout.shape
        cuts = layout.cuts
        if tensor.rows > 1:  # to the host, each row is a box of its own
            shape = (tensor.rows, *shape)
            cuts = (Cuts.whole(tensor.rows).split(tensor.rows), *cuts)
        axes = tuple(formats.Axis(axis.starts, axis.stops, axis.block) for axis in cuts)
        return Port(port.binding, replace(port.layout, minor=layout.minor, axes=axes, shape=shape))
