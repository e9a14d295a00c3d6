"""Following a worker ahead of time, through the same meanings and checks as the interpreter's, but with no numbers.

Each $a register holds the place that its word comes from. Nothing of the tile is changed. The run ends before whatever
cannot be replayed: a fault, other arithmetic, a step out of turn, or a read of what the run may itself have stored.
"""

from typing import Any

from ipuflow.jit import I64, U32, Array, Record, counting, finish, native, record, when
from ipuflow.jit.integers import choose, larger, smaller
from ipuflow.jit.records import local, view
from ipuflow.jit.vectors import WORD, Vector
from ipuflow.sim.core.cpu import MEANINGS, Cpu, Value, peek
from ipuflow.sim.core.issuing import issue_in_worker
from ipuflow.sim.core.matrix_runs import (
    BLOCK,
    INPUTS,
    MOST_CODE,
    MOST_COPIES,
    MOST_GUARDS,
    MOST_STEPS,
    PARTIALS,
    REGISTERS,
    RESULTS,
    ZEROS,
    IntegerState,
    MatrixRun,
    WordCopy,
)
from ipuflow.sim.core.state import Context, Core, TileState
from ipuflow.sim.meanings.accumulators import AMPS, step_of
from ipuflow.sim.replay.arithmetic import REPLAYED, STEP_BYTES
from ipuflow.sim.replay.moves import append_gathers, append_moves, append_rounds
from ipuflow.target import chip, memory
from ipuflow.target.isa.forms import REGISTER_SPAN, Form
from ipuflow.target.isa.registers import WorkerCsr

_FEWEST_ROUNDS = 3  # that repay a replay
_LONGEST_GAP = 128 * chip.WORKERS  # cycles with no round
_ALL_ENGINES = 4

_NEVER_FOLLOWED = ("exit", "put", "trap")
# The only ones that may use $a registers, apart from the matrix instructions. `setzi` is there for `fnop`.
_CARRYING_WORDS = (
    *(f"{access}{step}" for access in ("ld32", "ld64", "ld128", "st32", "st64") for step in ("", "step")),
    *("ld2x64pace", "ld64a32pace", "ldst64pace", "ld2xst64pace", "st64pace", "setzi"),
)


@record
class _Progress(Record):
    steps: I64
    phase: I64  # of the next step
    rounds: I64
    inputs: I64  # words in each log
    stores: I64
    kept_stores: I64  # the same at the end of the run so far
    kept_steps: I64
    read: I64  # a bit for each $m register that was read before it was written
    written: I64
    lowest_store: I64
    end_of_stores: I64
    lowest_code: I64
    end_of_code: I64


def _places(first: int, words: int) -> Vector:
    return Vector.constant(WORD, range(0, 4 * words, 4)) + Vector.of_bits(first)


def _as_masks(registers: int) -> Vector:
    bits = Vector.constant(WORD, [1 << register for register in range(16)])
    return (bits & Vector.of_bits(registers)).differs(0).convert("sext", WORD)


def _uses_a_registers(form: Form) -> bool:
    return any(operand.kind.startswith("a") for operand in form.operands)


class _RecordingCpu(Cpu):
    def __init__(self, tile: TileState, number: int, core: Core, run: MatrixRun, progress: _Progress) -> None:
        super().__init__("worker", tile, number, core)
        self.run = run
        self.runs = core.matrix_runs
        self.progress = progress
        self.is_traced = self.is_strict = self.watching = False
        self.issue.time = 0
        self.context = local(Context)
        Vector.load(run.before.m, 0, WORD, 16).store(self.context.m, 0)
        _places(REGISTERS, 8).store(self.context.a, 0)
        self.context.repeat_count = run.before.repeat_count
        self.context.repeat_first = run.before.repeat_first
        self.context.repeat_end = run.before.repeat_end

    def keep(self) -> None:
        """Let the run end here, unless it gets as far as another such point."""
        run = self.run
        progress = self.progress
        run.cycles = self.issue.time
        run.rounds = progress.rounds
        note_state(run.after, self.context, self.issue.pc)
        _as_masks(progress.written).store(run.after.counted, 0)
        Vector.load(self.context.a, 0, WORD, 8).store(run.a, 0)
        progress.kept_stores = progress.stores
        progress.kept_steps = progress.steps

    def pause(self) -> None:
        finish()

    def fault(self, cause: int, detail: int = 0) -> None:
        finish()

    def knows(self, form: Form) -> bool:
        if not super().knows(form) or form.mnemonic not in MEANINGS or form.mnemonic.startswith(_NEVER_FOLLOWED):
            return False
        return form.mnemonic in (*REPLAYED, *_CARRYING_WORDS) or not (form.is_aux or _uses_a_registers(form))

    def meet_unknown(self, word: int) -> None:
        self._cannot_replay(True)

    def _cannot_replay(self, holds: int) -> None:
        """Before the first step, look on for a run that could start after this instruction."""
        with when(holds):
            self._end_if(self.progress.steps)
            self.run.lead = self.issue.time + chip.WORKERS

    def _end_if(self, holds: int) -> None:
        with when(holds, rarely=True):
            finish()

    def _end_if_stored(self, address: int, size: int) -> None:
        self._end_if((address + size > self.progress.lowest_store) & (address < self.progress.end_of_stores))

    def fetch(self, address: int) -> int:
        word = super().fetch(address)
        progress = self.progress
        lowest = smaller(progress.lowest_code, address)
        end = larger(progress.end_of_code, address + 4)
        self._end_if(end - lowest > MOST_CODE)
        self._end_if_stored(address, 4)
        progress.lowest_code = lowest
        progress.end_of_code = end
        return word

    def _bits_of(self, name: str) -> int:
        """Those that stand for an operand's $m registers."""
        kind = self.operand(name).kind
        return (1 << REGISTER_SPAN[kind]) - 1 << self.field(name) if kind in ("m", "m2") else 0

    def read(self, name: str) -> Any:
        self.progress.read |= self._bits_of(name) & ~self.progress.written
        return super().read(name)

    def write(self, name: str, value: Any) -> None:
        self.progress.written |= self._bits_of(name) & (1 << 12) - 1  # the others cannot be written
        super().write(name, value)

    def load(self, address: int, size: int) -> Vector:
        address = self.locate(address, size, False) + memory.BASE
        self._end_if_stored(address, size)
        if _uses_a_registers(self.form):
            return _places(address, size // 4)
        run = self.run
        self._end_if(run.end_guard - run.first_guard == MOST_GUARDS)
        guard = self.runs.guards[run.end_guard]
        guard.address = address & -4
        guard.word = peek(self.tile, address & -4)
        run.end_guard += 1
        return super().load(address, size)

    def store(self, address: int, value: Value) -> None:
        if not isinstance(value, Vector):
            self._cannot_replay(True)
            return
        progress = self.progress
        address = self.locate(address, 4 * value.lanes, True) + memory.BASE
        # By the time of a replay's stores, memory may no longer hold what was loaded from it.
        self._cannot_replay((value >= memory.BASE).any())
        self._end_if(progress.stores + value.lanes > MOST_COPIES)
        _log(self.runs.stores, progress.stores, value, address)
        progress.stores += value.lanes
        progress.lowest_store = smaller(progress.lowest_store, address)
        progress.end_of_stores = larger(progress.end_of_stores, address + 4 * value.lanes)

    def perform(self) -> None:
        mnemonic = self.form.mnemonic
        if mnemonic in REPLAYED:
            self._step()
            return
        if mnemonic == "get":
            self._cannot_replay(self.field("csr") != WorkerCsr.WSR)
        elif mnemonic == "setzi" and self.form.is_aux:
            self._cannot_replay(self.field("a") != ZEROS)
        super().perform()

    def _step(self) -> None:
        run = self.run
        progress = self.progress
        kind = AMPS[self.form.mnemonic]
        instruction = REPLAYED.index(self.form.mnemonic)
        inputs = self.read("a")
        partials = self.read("b")
        is_in_turn = step_of(self, kind, self.field("flags")) == 8 * _ALL_ENGINES + progress.phase
        self._cannot_replay(is_in_turn == 0)
        with when(is_in_turn):
            self._end_if((progress.steps == MOST_STEPS) | (progress.steps != 0) & (run.instruction != instruction))
            for operand in (inputs, partials):
                self._end_if(((operand >= RESULTS) & (operand < memory.BASE)).any())
            run.instruction = instruction
            _log(self.runs.inputs, progress.inputs, inputs, INPUTS + 4 * progress.inputs)
            _log(self.runs.partials, 2 * progress.steps, partials, PARTIALS + STEP_BYTES * progress.steps)
            self.write("d", _places(RESULTS + STEP_BYTES * progress.steps, 2))
            progress.inputs += inputs.lanes
            progress.steps += 1
            progress.phase = progress.steps & kind.phases - 1
            progress.rounds += progress.phase == 0


def _log(copies: Array[WordCopy], first: int, sources: Vector, target: int) -> None:
    for lane in range(sources.lanes):
        source = sources[lane].as_integer()
        place = target + 4 * lane
        # Zeros come from all over their block, so that neighbours join into one move.
        copies[first + lane].source = choose(source == ZEROS, ZEROS + (place & BLOCK - 1), source)
        copies[first + lane].target = place


def note_state(state: IntegerState, context: Context, pc: int) -> None:
    state.pc = pc
    state.repeat_count = context.repeat_count
    state.repeat_first = context.repeat_first
    state.repeat_end = context.repeat_end
    Vector.load(context.m, 0, WORD, 16).store(state.m, 0)


@native
def _follow(tile: TileState, number: int, core: Core, run: MatrixRun, progress: _Progress, cycles: int) -> None:
    cpu = _RecordingCpu(tile, number, core, run, progress)
    while cpu.issue.time < cycles and cpu.issue.time < _LONGEST_GAP * (progress.rounds + 1):
        issue_in_worker(cpu)
        if progress.phase == 0:
            cpu.keep()
        if run.lead and progress.rounds == _FEWEST_ROUNDS:
            break


@native
def record_run(tile: TileState, number: int, core: Core, run: MatrixRun, cycles: int) -> bool:
    """Fill in `run`, for up to so many cycles from where a worker is. Returns whether it is worth keeping."""
    runs = core.matrix_runs
    context = tile.contexts[number]
    run.worker = number
    note_state(run.before, context, context.pc)
    if not context.repeat_count:
        run.before.repeat_first = run.before.repeat_end = 0
    run.lead = run.rounds = run.next = 0
    run.first_guard = run.end_guard = runs.guard_count
    progress = local(_Progress)
    progress.lowest_store = progress.lowest_code = memory.END
    _follow(tile, number, core, run, progress, cycles)
    if run.rounds < _FEWEST_ROUNDS:
        return False
    runs.guard_count = run.end_guard
    _as_masks(progress.read).store(run.before.counted, 0)
    _copy_code(tile, core, run, progress)
    partials = view(runs.sources, run.rounds, U32)
    run.first_gather = runs.move_count
    append_gathers(runs, runs.inputs, BLOCK // 4, run.rounds, runs.sources)
    append_gathers(runs, runs.partials, 2 * progress.kept_steps // run.rounds, run.rounds, partials)
    run.first_inputs = runs.sources[0]
    run.last_partials = partials[run.rounds - 1]
    run.first_round = runs.move_count
    run.most_rounds = append_rounds(runs, view(runs.sources, 1, U32), partials, run.rounds - 1)
    run.first_store = runs.move_count
    append_moves(runs, runs.stores, progress.kept_stores)
    run.end_store = runs.move_count
    return True


def _copy_code(tile: TileState, core: Core, run: MatrixRun, progress: _Progress) -> None:
    """In whole blocks. If the latest copy is the same, it serves for both."""
    runs = core.matrix_runs
    words = (progress.end_of_code - progress.lowest_code + BLOCK - 1 & -BLOCK) >> 2
    run.code_address = progress.lowest_code
    run.code_words = words
    run.first_code_word = larger(0, runs.code_count - words)
    with when((runs.code_count < words) | (has_same_code(tile, core, run) == 0)):
        run.first_code_word = runs.code_count
        for index in counting(0, words):
            runs.code[runs.code_count + index] = peek(tile, run.code_address + 4 * index)
        runs.code_count += words


@native
def has_same_code(tile: TileState, core: Core, run: MatrixRun) -> bool:
    for index in range(0, run.code_words, BLOCK // 4):
        found = Vector.load(tile.memory, run.code_address - memory.BASE + 4 * index, WORD, BLOCK // 4)
        if found.differs(Vector.load(core.matrix_runs.code, run.first_code_word + index, WORD, found.lanes)).any():
            return False
    return True
