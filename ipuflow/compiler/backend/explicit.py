"""From a user's `TileProgram` to the same tile code that a plan is resolved to."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from ipuflow.base.arrays import ints
from ipuflow.compiler.backend.frame import Frame, Port, Resolved
from ipuflow.compiler.backend.tile_code import (
    FIRST_ARGUMENT,
    CodeWriter,
    Column,
    Opcode,
    advancing,
    closing_loop,
    op,
    setting,
)
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.memory.runtime import StateWord
from ipuflow.compiler.plan.stamps import NO_STAMPS, OVERALL
from ipuflow.compiler.plan.timeouts import LONGEST, spare_cycles
from ipuflow.formats.package import RUN
from ipuflow.formats.stamps import Profiling
from ipuflow.program.program import ExplicitProgram, flattened
from ipuflow.program.steps import Binding, Checkpoint, Compute, Exchange, Pointer, Repeat, Stamp, Step
from ipuflow.target import fabric
from ipuflow.target.dtypes import SHORT_NAMES
from ipuflow.target.isa.registers import SupervisorCsr

_STEP_CYCLES = 100_000  # nothing says how long a user's routine or row takes


def resolve_program(program: ExplicitProgram, profiling: Profiling) -> Resolved:
    """Tiles need not take the same steps, so only the whole is stamped."""
    frame = Frame(program.tiles, 1)
    for segment in program.data:
        frame.writer.add_data(segment.tile, segment.address, segment.data)

    def port(binding: Binding) -> Port:
        slices = np.column_stack([frame.physical[binding.slices[:, 0]], binding.slices[:, 1:]])
        return Port.plain(binding.name, SHORT_NAMES[binding.dtype], binding.shape, slices)

    def ports(bindings: Sequence[Binding]) -> list[Port]:
        return list(map(port, bindings))

    used = sum(any(isinstance(step, Compute) for step in flattened(steps)) for steps in program.steps.values())
    frame.initialize(ports(program.parameters), takes_seed=used > 0)  # any routine may draw random numbers
    layout = NO_STAMPS if profiling == "off" else OVERALL
    with frame.entry(RUN, ports(program.inputs), ports(program.outputs), layout, StateWord.STAMPS.address):
        _write(frame, program)
    regions = runtime.code_regions(program.code.stop, program.code.start or runtime.DATA.start)
    most_steps = max(map(_steps_taken, program.steps.values()), default=0)
    allowance = spare_cycles(len(program.steps) or 1) + _STEP_CYCLES * most_steps
    return frame.finish([regions] * program.tiles, min(allowance, LONGEST), used)


def _steps_taken(steps: Sequence[Step]) -> int:
    return sum(step.count * (1 + _steps_taken(step.body)) if isinstance(step, Repeat) else 1 for step in steps)


def _barriers_only(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Repeat) and (body := tuple(_barriers_only(step.body))):
            yield Repeat(step.count, body)
        elif isinstance(step, Exchange | Checkpoint):
            yield Exchange() if isinstance(step, Exchange) else step


def _write(frame: Frame, program: ExplicitProgram) -> None:
    """A checkpoint is a request that all tiles make together, so they are all written from one to the next."""
    idle = _Translation(frame.writer, tuple(_barriers_only(next(iter(program.steps.values()), ()))))
    tiles = [
        _Translation(frame.writer, program.steps[tile]) if tile in program.steps else idle
        for tile in range(program.tiles)
    ]
    word = Port.plain("checkpoint", "u32", (1,), ints([[frame.physical[0], StateWord.REQUEST.address, 0, 4]]))
    for number, checkpoint in enumerate([*idle.checkpoints, None]):
        ops = [tile.ops[number] for tile in tiles]
        rows = [tile.rows[number] for tile in tiles]
        frame.writer.add_each(ints(list(map(len, ops))), np.array(list(chain.from_iterable(ops)), np.int64))
        frame.writer.add_tables(ints([len(own) // 4 for own in rows]), np.frombuffer(b"".join(rows), "<u4"))
        if checkpoint:
            frame.request("checkpoint", word, False, index=[op(Opcode.SET, checkpoint.operation, FIRST_ARGUMENT + 1)])


class _Translation:
    """One tile's operations and rows, for each stretch between checkpoints."""

    def __init__(self, writer: CodeWriter, steps: Sequence[Step]) -> None:
        self.writer = writer
        self.depth = 0  # of the loops that are open
        self.loops = 0  # so far
        self.ops: list[list[Column]] = [[]]
        self.rows = [bytearray()]
        self.checkpoints: list[Checkpoint] = []
        self._steps(steps)

    def _steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Compute():
                    self._call(step.symbol, *step.arguments)
                case Stamp():
                    self._call("stamp", step.address)
                case Exchange():
                    self._exchange(step)
                case Checkpoint():
                    self.checkpoints.append(step)
                    self.ops.append([])
                    self.rows.append(bytearray())
                case Repeat():
                    self.loops += 1
                    top = self.writer.labels + self.loops  # a tile's own, so that an edit to another moves none
                    self.ops[-1].append(op(Opcode.LABEL, tag=top))
                    self.depth += 1
                    self._steps(step.body)
                    self.depth -= 1
                    self.ops[-1] += closing_loop(top, self.depth, step.count)

    def _set(self, *values: int | Pointer) -> None:
        self.ops[-1] += setting([value.start if isinstance(value, Pointer) else value for value in values])
        for argument, value in enumerate(values):
            if isinstance(value, Pointer):
                self.ops[-1] += advancing(argument, list(enumerate(value.strides, self.depth - len(value.strides))))

    def _call(self, symbol: str, *arguments: int | Pointer) -> None:
        self._set(*arguments)
        self.ops[-1].append(self.writer.calling(symbol))

    def _put(self, csr: int, value: int | Pointer) -> None:
        self._set(value)
        self.ops[-1].append(op(Opcode.PUT, register=FIRST_ARGUMENT, tag=csr))

    def _exchange(self, step: Exchange) -> None:
        if not step.row:
            self._call("sit_out")
            return
        mux = fabric.NEUTRAL if step.incoming_mux is None else step.incoming_mux
        registers = [  # each with the value that it is given, and the one that it has between phases
            (SupervisorCsr.INCOMING_BASE, step.incoming_base, 0),
            (SupervisorCsr.OUTGOING_BASE, step.outgoing_base, 0),
            (SupervisorCsr.INCOMING_FORMAT, step.incoming_format, 0),
            (SupervisorCsr.INCOMING_MUX, mux, fabric.NEUTRAL),
        ]
        changed = [(csr, value, usual) for csr, value, usual in registers if value != usual]
        for patch in step.patches:
            self._call("store_word", (step.address or 0) + 4 * patch.word, patch.value)
        for csr, value, _ in changed:
            self._put(csr, value)
        if step.address is None:
            row = step.row[step._entry :]
            self.rows[-1] += row
            self.ops[-1] += [
                op(Opcode.ROW, len(row) // 4, FIRST_ARGUMENT),
                op(Opcode.SET, step.down_count, FIRST_ARGUMENT + 1),
            ]
        else:
            self._set(step.address + step._entry, step.down_count)
        self._call("exchange_counting")
        for csr, _, usual in changed:
            self._put(csr, usual)
