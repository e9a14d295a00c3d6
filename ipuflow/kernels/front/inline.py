"""Inline assembly, checked against the instruction table so that it can be scheduled like any other code."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ipuflow.asm import expressions
from ipuflow.asm.instructions import parse_instruction
from ipuflow.asm.source import SourceMistakeError as AsmMistakeError
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.context import TraceContext, number
from ipuflow.kernels.front.memory import ArrayValue, Touch
from ipuflow.kernels.front.values import IN_M, LaneValue, half_of, scalar, typed
from ipuflow.kernels.front.variables import describe
from ipuflow.kernels.ir import Affine, MemoryRange, SsaNode
from ipuflow.kernels.types import F16, NARROW, Type
from ipuflow.target.isa.forms import Form
from ipuflow.target.isa.registers import CSR_NAMES, REGISTERS, Register

_PLACEHOLDER = re.compile(r"\{(\d{1,3})\}")
_GENERAL = {"m": 12, "a": 8}


class InlineInstruction(NamedTuple):
    text: str  # with placeholders
    form: Form
    writes: tuple[int, ...]
    reads: tuple[int, ...]

    @property
    def stores(self) -> bool:
        return "st" in self.form.mnemonic.removesuffix("step") and not self.form.is_aux

    @property
    def reaches_memory(self) -> bool:
        return self.stores or self.form.mnemonic.startswith("ld")


class Inline(NamedTuple):
    lines: tuple[InlineInstruction, ...]
    operands: tuple[tuple[str, int], ...]  # the file and the words of each, results first
    results: int


def assemble_inline(c: TraceContext, text: object, *arguments: object, returns: object = ()) -> object:
    if not isinstance(text, str):
        raise MistakeError(f"asm takes its instructions as a string, not {describe(text)}")
    wanted = returns if isinstance(returns, tuple) else (returns,)
    types = [result for result in wanted if isinstance(result, Type)]
    if len(types) != len(wanted):
        raise MistakeError("`returns` is a type, such as lang.float32, or a tuple of types")
    c.note_effect("the kernel has assembly or draws random numbers")
    c.obstacles += 1
    values = [
        scalar(argument.address) if isinstance(argument, ArrayValue) else typed(c.b, number(argument))
        for argument in arguments
    ]
    operands = tuple(map(_registers, [*types, *(value.type for value in values)]))
    pieces = (piece.strip() for line in text.splitlines() for piece in re.split("//|#", line)[0].split(";"))
    inline = Inline(tuple(_line(piece, operands) for piece in pieces if piece), operands, len(types))
    _check_results(inline)
    node = c.b.effect("asm", (part for value in values for part in value.parts), data=inline)
    _note_memory(c, inline, node, [argument for argument in arguments if isinstance(argument, ArrayValue)])
    results = tuple(_result(c, node, position, type) for position, type in enumerate(types))
    return (results or None) if isinstance(returns, tuple) else results[0]


def _registers(type: Type) -> tuple[str, int]:
    if type.kind in NARROW:
        raise MistakeError(f"asm cannot give a {type}, which only an array holds; use int32 or f16v2 for its bits")
    if type.kind in IN_M and type.lanes > 1:
        raise MistakeError(f"asm cannot take or give an {type}; pass its lanes one by one")
    return "m" if type.kind in IN_M else "a", max(1, type.size // 4)


def _line(text: str, operands: Sequence[tuple[str, int]]) -> InlineInstruction:
    if ":" in text.partition(" ")[0] or text.startswith(".") or set(_PLACEHOLDER.sub("", text)) & set("{}"):
        raise MistakeError(f'"{text}": inline assembly has no labels, directives or bundles')
    for name in re.findall(r"\$\w+", text):
        if name in REGISTERS and REGISTERS[name].number < _GENERAL[REGISTERS[name].kind[0]]:
            raise MistakeError(
                f'"{text}": the compiler owns {name}; use {{0}}, {{1}} and so on, for results and arguments'
            )
    used = sorted({int(found) for found in _PLACEHOLDER.findall(text)})
    if used and used[-1] >= len(operands):
        raise MistakeError(f'"{text}": there is no {{{used[-1]}}}, as there are {len(operands)} results and arguments')
    if len(used) > 4:
        raise MistakeError(f'"{text}": no instruction takes more than four registers')
    stand_ins = {}
    free = dict.fromkeys("ma", 0)
    for position in sorted(used, key=lambda index: -operands[index][1]):
        file, width = operands[position]
        stand_ins[position] = Register(file + (str(width) if width > 1 else ""), free[file])
        free[file] += width
    try:
        concrete = _PLACEHOLDER.sub(lambda found: str(stand_ins[int(found[1])]), text)
        instruction, *more = parse_instruction(
            concrete, "worker", lambda operand_text: expressions.parse(operand_text, _look_up)
        )
    except AsmMistakeError as mistake:
        raise MistakeError(f'"{text}": {mistake.message}') from None
    if more or "control" in instruction.form.issue or free["a"] > _GENERAL["a"]:
        raise MistakeError(f'"{text}": inline assembly has no branches, rpt, exits or ldconst; write those in Python')
    roles = list(zip(instruction.form.operands, instruction.values, strict=True))
    writes = tuple(n for n in used if any(o.writes and (o.kind, v) == stand_ins[n] for o, v in roles))
    reads = tuple(n for n in used if any(o.reads and (o.kind, v) == stand_ins[n] for o, v in roles))
    return InlineInstruction(text, instruction.form, writes, reads)


def _look_up(name: str) -> int:
    if name not in CSR_NAMES["worker"]:
        raise AsmMistakeError(f"{name} is neither a register nor a worker's control register")
    return CSR_NAMES["worker"][name]


def _check_results(inline: Inline) -> None:
    unwritten = set(range(inline.results))
    for line in inline.lines:
        if early := unwritten.intersection(line.reads):
            raise MistakeError(f'"{line.text}" reads the result {{{min(early)}}} before anything has written it')
        unwritten.difference_update(line.writes)
    if unwritten:
        raise MistakeError(f"no instruction writes the result {{{min(unwritten)}}}")


def _note_memory(c: TraceContext, inline: Inline, node: SsaNode, arrays: list[ArrayValue]) -> None:
    memory = c.memory
    stores = any(line.stores for line in inline.lines)
    if stores:
        memory.forget()
    for array in arrays:
        stored = scalar(node) if stores and not array.arrays & memory.read_only else None
        place = MemoryRange(array.arrays, Affine.of(node), 4)
        memory.touches.append(Touch(place, stored, c.b.block, memory.guards, memory.line))
    c.varying.add(node)


def _result(c: TraceContext, node: SsaNode, position: int, type: Type) -> LaneValue:
    file, words = _registers(type)
    parts = tuple(c.b.effect("result", (node,), file, min(words, 2), (position, at)) for at in range(0, words, 2))
    return LaneValue(type, (half_of(c.b, parts[0], 0),) if type == Type(F16) else parts)
