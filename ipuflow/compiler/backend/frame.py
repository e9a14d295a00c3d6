"""What surrounds any program's own steps: start-up, the calls of its entry points, and its requests to the host.

Each piece is written into the tiles' programs and described for the package at once, so the two cannot disagree.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.compiler.backend.host_io import SLOT, Transfer
from ipuflow.compiler.backend.step_table import StepTable
from ipuflow.compiler.backend.tile_code import (
    FIRST_ARGUMENT,
    NO_NODE,
    ChipCode,
    CodeWriter,
    Column,
    Opcode,
    op,
    setting,
)
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.memory.runtime import StateWord
from ipuflow.compiler.plan.stamps import StampLayout
from ipuflow.formats import package as formats
from ipuflow.formats import stamps
from ipuflow.formats.package import COMMAND_PAGE, DATA_PAGE, BindingLayout, HostCall, StoredBinding
from ipuflow.target import chip, packets

_ANY_NUMBER_OF_TIMES = 0xFFFFFFFF
_SEEDS_PER_TILE = 8


class Port(NamedTuple):
    """A tensor as a package describes it."""

    binding: StoredBinding
    layout: BindingLayout

    @staticmethod
    def plain(name: str, dtype: str, shape: tuple[int, ...], slices: Ints) -> "Port":
        """One whose bytes are the array's own."""
        return Port(StoredBinding(name, dtype, shape, slices), BindingLayout(name, 0, (), ()))


@dataclass(frozen=True)
class Resolved:
    """A build, but for its machine code."""

    code: ChipCode  # one more than there are tiles. The last is for those that only fill up the card
    package: formats.Package  # with no tile images
    steps: StepTable | None = None  # if it comes from a plan


class Frame:
    def __init__(self, tiles: int, entries: int) -> None:
        self.writer = CodeWriter(tiles + 1)
        self.tiles = tiles
        self.everyone = np.arange(tiles)
        self.physical = chip.physical_tiles(tiles)
        self._top = self.writer.label()
        self._starts = [self.writer.label() for _ in range(entries)]
        self._takes_seed = False
        self._names: set[str] = set()
        self._ports: dict[str, list[Port]] = {"inputs": [], "outputs": [], "weights": []}
        self._calls: list[HostCall] = []
        self._entries: list[formats.EntrySignature] = []
        self._requests: list[formats.Request] = []

        self.writer.call(np.arange(tiles + 1), "start_up", _streams(tiles + 1))
        # Sitting out every barrier needs no knowledge of the program, not even of its loops.
        self.writer.add(
            ints([tiles]),
            op(Opcode.LABEL, tag=self._top),
            self.writer.calling("sit_out"),
            op(Opcode.JUMP, tag=self._top),
        )

    def initialize(self, parameters: Sequence[Port], takes_seed: bool = False) -> None:
        """Receive the parameters, and then await calls. If there are several entry points, each names its own."""
        self._takes_seed = takes_seed
        if takes_seed:
            self._mix_in_seed()
        self._ports["weights"] = self._named(parameters, formats.RUN)
        call = _call(formats.INITIALIZE, 0, self._transfer(parameters, reading=True), None, 1)
        self._calls.append(_with_command_batch(call) if takes_seed else call)
        self.writer.add(self.everyone, op(Opcode.LABEL, tag=self._top))
        if len(self._starts) > 1:
            self._read_command_page(0, StateWord.COMMAND, 4)
            choices = (
                op(Opcode.SELECT, command, FIRST_ARGUMENT, start) for command, start in enumerate(self._starts, 1)
            )
            self.writer.add(self.everyone, op(Opcode.LOAD, StateWord.COMMAND.address, FIRST_ARGUMENT), *choices)

    @contextmanager
    def entry(
        self,
        name: str,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        layout: StampLayout,
        address: int,
        reseeds: bool = False,
    ) -> Iterator[None]:
        """The block writes the entry point's steps. Its stamps lie at `address`.

        If it `reseeds`, its random numbers follow only from a seed that the host sends for each call.
        """
        writer = self.writer
        counts = address + 4 * layout.stamps
        requests = len(self._requests)
        writer.add(self.everyone, op(Opcode.LABEL, tag=self._starts[len(self._entries)]))
        if reseeds := reseeds and self._takes_seed:
            writer.call(self.everyone, "rewind_generators", _streams(self.tiles))
            self._mix_in_seed()
        sent = self._transfer(inputs, reading=True)
        if layout.coarse or layout.branches:
            writer.call(self.everyone, "clear_words", address, layout.size)
        if layout.stamps:
            writer.call(self.everyone, "coarse_stamp", counts + 4 * stamps.START)
            writer.call(self.everyone, "stamp", address)
        yield
        writer.node = NO_NODE
        if layout.stamps:
            if not layout.is_per_step:
                writer.call(self.everyone, "stamp", address + 4)
            writer.call(self.everyone, "coarse_stamp", counts + 4 * stamps.END)
            outputs = [*outputs, self._words(stamps.COUNTS, counts, layout.counts)]
            outputs.append(self._words(stamps.STAMPS, address, layout.stamps))
        elif not outputs:  # the host must have something to wait for
            outputs = [
                Port.plain(stamps.DONE, "u32", (1,), _slices(self.physical[:1], StateWord.FINISHED.address, 0, 4))
            ]
        if makes_requests := len(self._requests) > requests:
            self._ask(0, setting([0, 0, 0]))
        call = _call(name, len(self._calls), sent, self._transfer(outputs, reading=False), _ANY_NUMBER_OF_TIMES)
        writer.add(self.everyone, op(Opcode.JUMP, tag=self._top))

        call = _with_command_batch(call) if reseeds else call
        self._calls.append(_with_command_batch(call) if len(self._starts) > 1 else call)
        names = (tuple(port.binding.name for port in ports) for ports in (inputs, outputs))
        self._entries.append(formats.EntrySignature(name, next(names), next(names), makes_requests))
        self._ports["inputs"] += self._named(inputs, name)
        self._ports["outputs"] += self._named(outputs, name)

    def request(
        self,
        kind: str,
        port: Port,
        reading: bool,
        tile: int = 0,
        index: Sequence[Column] = (),
        advance: Sequence[tuple[int, int]] = (),
    ) -> None:
        """Have a tile ask the host for a transfer, and make it. `index` may set the request's second and third word."""
        self._ask(tile, [*setting([len(self._requests) + 1, 0, 0]), *index])
        moved = self._transfer([port], reading, advance)
        call = _call(kind, 0, moved if reading else None, None if reading else moved, _ANY_NUMBER_OF_TIMES)
        self._requests.append(formats.Request(kind, max(0, self.writer.node), *port, call))

    def finish(
        self,
        regions: Sequence[tuple[range, ...]],
        cycle_estimate: int,
        tiles_used: int,
        operations: tuple[str, ...] = (),
        host_buffers: tuple[formats.StoredHostBuffer, ...] = (),
    ) -> Resolved:
        pages = (
            formats.StoredHostPage(COMMAND_PAGE, packets.PAGE),
            formats.StoredHostPage(DATA_PAGE, self.tiles * SLOT),
        )
        inputs, outputs, weights = (tuple(port.binding for port in ports) for ports in self._ports.values())
        host = formats.HostExchange(
            chip.card_size(self.tiles) // chip.ROW, COMMAND_PAGE, 0, pages, (COMMAND_PAGE, DATA_PAGE), (*self._calls,)
        )
        extension = formats.Extension(
            tiles=tuple(self.physical.tolist()),
            cycle_estimate=cycle_estimate,
            layouts=tuple(port.layout for ports in self._ports.values() for port in ports),
            entries=tuple(self._entries),
            requests=tuple(self._requests),
            host_buffers=host_buffers,
            operations=operations,
            tiles_used=tiles_used,
            takes_seed=self._takes_seed,
        )
        entry_points = tuple(formats.EntryPoint(call.name, call.command, call.phases) for call in self._calls)
        return Resolved(
            self.writer.finish([*regions, runtime.code_regions(runtime.DATA.start)]),
            formats.Package("", (), inputs, outputs, weights, host, entry_points, ipuflow=extension),
        )

    def _mix_in_seed(self) -> None:
        self._read_command_page(formats.SEED_OFFSET, StateWord.SEED, formats.SEED_BYTES)
        self.writer.call(self.everyone, "mix_in_seed")

    def _read_command_page(self, offset: int, into: StateWord, size: int) -> None:
        pieces = _slices(self.everyone, into.address, 0, size)
        Transfer.of(pieces, self.tiles, command_offset=offset).write(self.writer, reading=True)

    def _ask(self, tile: int, arguments: Sequence[Column]) -> None:
        self.writer.add(ints([tile]), *arguments, self.writer.calling("set_request"))
        pieces = _slices(ints([tile]), StateWord.REQUEST.address, 0, formats.REQUEST_BYTES)
        Transfer.of(pieces, self.tiles, formats.REQUEST_OFFSET).write(self.writer, reading=False)

    def _transfer(self, ports: Sequence[Port], reading: bool, advance: Sequence[tuple[int, int]] = ()) -> Transfer:
        transfer = Transfer.of_bindings([port.binding for port in ports], self.tiles)
        transfer.write(self.writer, reading, advance)
        return transfer

    def _words(self, name: str, address: int, count: int) -> Port:
        slices = _slices(self.physical, address, 4 * count * self.everyone, 4 * count)
        return Port.plain(name, "u32", (self.tiles, count), slices)

    def _named(self, ports: Sequence[Port], entry: str) -> list[Port]:
        """A package's bindings all need names of their own."""
        named = []
        for binding, layout in ports:
            name = binding.name if entry == formats.RUN else f"{entry}/{binding.name}"
            while name in self._names:
                name += "'"
            self._names.add(name)
            named.append(Port(replace(binding, name=name), replace(layout, name=name)))
        return named


def _streams(tiles: int) -> Ints:
    """By tile, the first of its workers' streams of random numbers."""
    return ints(_SEEDS_PER_TILE * (1 + np.arange(tiles)))


def _slices(*columns: Column) -> Ints:
    return ints(np.stack(np.broadcast_arrays(*columns), axis=1))


def _call(name: str, command: int, sent: Transfer | None, fetched: Transfer | None, times: int) -> HostCall:
    nothing = np.zeros((0, 4), np.int64), ()
    (inputs, input_ends), (outputs, output_ends) = (
        transfer.slices() if transfer else nothing for transfer in (sent, fetched)
    )
    phases = 2 * (len(input_ends) + len(output_ends))
    return HostCall(name, command, phases, inputs, outputs, times, input_ends, output_ends)


def _with_command_batch(call: HostCall) -> HostCall:
    """In the batch that it adds, the tiles read from the command page, which is no part of the call's data."""
    inputs = np.vstack([[COMMAND_PAGE, 0, 0, 0], call.inputs])
    ends = (0, *call.input_batch_ends)
    return replace(call, phases=call.phases + 2, inputs=inputs, input_batch_ends=tuple(end + 1 for end in ends))
