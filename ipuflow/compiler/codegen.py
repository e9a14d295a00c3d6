"""From one tile's program to an object that holds its supervisor code and its rows."""

import struct

from ipuflow.compiler import runtime
from ipuflow.compiler.plan import UNIT
from ipuflow.compiler.program import Call, Forever, HostLoop, Phase, TileProgram, TileStep
from ipuflow.elf import relocations
from ipuflow.elf.objects import ObjectFile, Relocation, Section, Symbol
from ipuflow.exchange import words
from ipuflow.isa.forms import Form, form
from ipuflow.isa.registers import LINK, SupervisorCsr, Zone

_FIRST_ARGUMENT = 2
_SET, _SET_HIGH, _CALL, _JUMP = form("setzi", "m u"), form("or", "m m hi"), form("call"), form("bri")

# The sections, and the symbols that stand for them.
_MAIN, _HOST_ROWS, _EXCHANGE_ROWS = range(3)
_NAMES = (runtime.MAIN, "host_rows", "exchange_rows")


def generate(program: TileProgram) -> ObjectFile:
    emitter = _Emitter()
    for step in program.steps:
        emitter.step(step)
    contents = [struct.pack(f"<{len(emitter.code)}I", *emitter.code), *map(bytes, emitter.pools.values())]
    sections = [
        Section(f".text.{name}", data, 8, relocations=tuple(emitter.relocations) if name == runtime.MAIN else ())
        for name, data in zip(_NAMES, contents, strict=True)
    ]
    defined = [Symbol(name, index, size=len(contents[index]), is_function=True) for index, name in enumerate(_NAMES)]
    return ObjectFile("the tile's program", tuple(sections), (*defined, *map(Symbol, emitter.callees)))


class _Emitter:
    def __init__(self) -> None:
        self.code: list[int] = []
        self.relocations: list[Relocation] = []
        self.callees: dict[str, int] = {}
        self.pools = {_HOST_ROWS: bytearray(), _EXCHANGE_ROWS: bytearray()}
        self.pooled: dict[tuple[int, bytes], int] = {}

    def step(self, step: TileStep) -> None:
        match step:
            case Call(symbol, arguments):
                for register, value in enumerate(arguments, _FIRST_ARGUMENT):
                    self._set(register, value)
                self._call(symbol)
            case Phase(b""):
                self.code += [words.excuse(1), words.sync(Zone.CREDIT)]
            case Phase(row):
                # Every tile runs the same instruction between the barrier and its row, so their clocks agree.
                self.code += [*words.set_csr(SupervisorCsr.INCOMING_DCOUNT, 1), words.sync(Zone.CHIP)]
                self._refer(_CALL, [LINK], _EXCHANGE_ROWS, self._pool(_EXCHANGE_ROWS, row))
            case HostLoop(reading, address, size, batches, row, table):
                self._set(_FIRST_ARGUMENT, address)
                entry = self._pool(_HOST_ROWS, struct.pack("<I", len(table) // 4) + table + row)
                self._refer(_SET, [_FIRST_ARGUMENT + 1], _HOST_ROWS, entry)
                self._set(_FIRST_ARGUMENT + 2, batches)
                self._set(_FIRST_ARGUMENT + 3, size // UNIT)
                self._call("host_read" if reading else "host_write")
            case Forever(body):
                top = 4 * len(self.code)
                for each in body:
                    self.step(each)
                self._refer(_JUMP, [], _MAIN, top)

    def _set(self, register: int, value: int) -> None:
        self.code.append(_SET.encode(register, value & 0xFFFFF))
        if value >> 20:
            self.code.append(_SET_HIGH.encode(register, register, value))

    def _call(self, symbol: str) -> None:
        self._refer(_CALL, [LINK], self.callees.setdefault(symbol, len(_NAMES) + len(self.callees)), 0)

    def _refer(self, instruction: Form, registers: list[int], symbol: int, addend: int) -> None:
        """An instruction whose last operand is an address."""
        kind = relocations.NUMBERS[instruction.operands[-1].relocation]
        self.relocations.append(Relocation(4 * len(self.code), kind, symbol, addend))
        self.code.append(instruction.encode(*registers, 0))

    def _pool(self, section: int, data: bytes) -> int:
        """The offset of `data` in a section of rows, where it is stored once, on an 8-byte boundary."""
        pool = self.pools[section]
        if (section, data) not in self.pooled:
            self.pooled[section, data] = len(pool)
            pool += data + bytes(-len(data) % 8)
        return self.pooled[section, data]
