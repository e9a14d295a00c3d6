"""From the text of one instruction to a form and its operands, and the rules for bundles."""

import difflib
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from ipuflow.asm import expressions
from ipuflow.asm.expressions import Expression
from ipuflow.asm.macros import split_word
from ipuflow.asm.source import SourceMistakeError
from ipuflow.target.isa.aliases import ALIASES, Alias
from ipuflow.target.isa.forms import Form, Mode, Operand, form, forms_by_mnemonic
from ipuflow.target.isa.registers import REGISTERS, ZERO, Register

_REGISTER = re.compile(r"(\$\w+(?:\s*:\s*\d+)?)\s*(\+=|\+\+|@|>>|:\s*B[LU]?)?")
_DECIMAL = re.compile(r"0|-?[1-9][0-9]{0,9}")
_ALIASES = {name: [alias for alias in ALIASES if alias.mnemonic == name] for name, *_ in ALIASES}
_KIND_NAMES = {
    "m": "an $m register",
    "a": "an $a register",
    "m2": "a pair of $m registers",
    "a2": "a pair of $a registers",
    "a4": "a quad of $a registers",
}


class Argument(NamedTuple):
    text: str
    value: "Register | Expression"
    suffix: str = ""

    @property
    def kind(self) -> str:
        return self.value.kind if isinstance(self.value, Register) else "i"


class Instruction(NamedTuple):
    form: Form
    values: tuple[int, ...]
    fixup: tuple[str, Expression] | None = None  # a relocation type, and what is to go in its field

    @property
    def word(self) -> int:
        return _word(self.form, self.values)

    @property
    def written(self) -> frozenset[Register]:
        return _written(self.form, self.values)


@lru_cache(maxsize=1 << 13)
def _word(form: Form, values: tuple[int, ...]) -> int:
    return form.encode(*values)


@lru_cache(maxsize=1 << 13)
def _written(form: Form, values: tuple[int, ...]) -> frozenset[Register]:
    pairs = zip(form.operands, values, strict=True)
    return frozenset(part for operand, value in pairs if operand.writes for part in Register(operand.kind, value).parts)


class _MismatchError(SourceMistakeError):
    """Why a form does not fit. Of several, the one that came closest is reported."""

    def __init__(self, closeness: tuple[int, int], message: str, culprit: str = "") -> None:
        super().__init__(message, culprit)
        self.closeness = closeness


def parse_instruction(text: str, mode: Mode | None, evaluate: Callable[[str], Expression]) -> list[Instruction]:
    """The one instruction that `text` stands for, or the two of a wide `ldconst`. With no mode, any will do."""
    return list(_parse_plain(text, mode) or _parse(text, mode, evaluate))


class _SymbolError(Exception):
    pass


def _no_symbols(name: str) -> Expression:
    raise _SymbolError


@lru_cache(maxsize=1 << 13)
def _parse_plain(text: str, mode: Mode | None) -> list[Instruction] | None:
    """Most instructions name no symbol, and so mean the same wherever they stand."""
    try:
        return _parse(text, mode, _constant)
    except _SymbolError:
        return None


def _constant(text: str) -> Expression:
    return int(text) if _DECIMAL.fullmatch(text) else expressions.parse(text, _no_symbols)


def _parse(text: str, mode: Mode | None, evaluate: Callable[[str], Expression]) -> list[Instruction]:
    mnemonic, rest = split_word(text)
    mnemonic = mnemonic.lower()
    known = mnemonic in forms_by_mnemonic() or mnemonic in _ALIASES or mnemonic == "ldconst"
    if not known:
        close = difflib.get_close_matches(mnemonic, [*forms_by_mnemonic(), *_ALIASES], 1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise SourceMistakeError(f'there is no instruction or macro "{mnemonic or text}"{hint}', mnemonic)
    arguments = [_parse_argument(piece.strip(), evaluate) for piece in rest.split(",")] if rest else []
    if mnemonic == "ldconst":
        return _load_constant(arguments, mode)
    return [_choose(mnemonic, arguments, mode)]


def _parse_argument(text: str, evaluate: Callable[[str], Expression]) -> Argument:
    if text in REGISTERS:
        return Argument(text, REGISTERS[text])
    if found := _REGISTER.fullmatch(text):
        name, suffix = (re.sub(r"\s", "", part or "") for part in found.groups())
        if name in REGISTERS:
            return Argument(text, REGISTERS[name], suffix)
        if re.match(r"\$[am]\d", name):
            raise SourceMistakeError(
                f"there is no register {name}: each file has 16, a pair starts at an even number, "
                "and a quad at a multiple of four",
                text,
            )
    return Argument(text, evaluate(text))


def _load_constant(arguments: list[Argument], mode: Mode | None) -> list[Instruction]:
    match arguments:
        case [target, Argument(value=int(value))] if -(2**31) <= value < 2**32:
            low, high = Argument("", value & 0xFFFFF), Argument("", value & 0xFFF00000)
            first = _choose("setzi", [target, low], mode)
            return [first, _choose("or", [target, target, high], mode)] if high.value else [first]
    raise SourceMistakeError("ldconst takes a register and a constant of up to 32 bits that is already known")


def _choose(mnemonic: str, arguments: list[Argument], mode: Mode | None) -> Instruction:
    candidates = [(form, arguments) for form in forms_by_mnemonic().get(mnemonic, [])]
    candidates += [
        (form(alias.target, alias.target_kinds), _alias_arguments(alias, arguments))
        for alias in _ALIASES.get(mnemonic, [])
        if alias.takes.split() == [argument.kind for argument in arguments]
    ]
    mismatches = []
    for candidate, given in candidates:
        try:
            return _fit(candidate, given, mode)
        except _MismatchError as mismatch:
            mismatches.append(mismatch)
    if not mismatches:
        spellings = [", ".join(alias.takes.replace("i", "constant").split()) for alias in _ALIASES[mnemonic]]
        raise SourceMistakeError(f"the operands of {mnemonic} must be: {' or '.join(f'({s})' for s in spellings)}")
    best = max(mismatch.closeness for mismatch in mismatches)
    closest = [mismatch for mismatch in mismatches if mismatch.closeness == best]
    raise SourceMistakeError("; or ".join(dict.fromkeys(mismatch.message for mismatch in closest)), closest[0].culprit)


def _alias_arguments(alias: Alias, given: list[Argument]) -> list[Argument]:
    def argument(text: str) -> Argument:
        if text.startswith("%"):
            return given[int(text[1:])]
        if not text.startswith("-%"):
            return Argument(text, REGISTERS[text] if text in REGISTERS else int(text))
        subtracted = given[int(text[2:])]
        if not isinstance(subtracted.value, int) or abs(subtracted.value) > 32767:
            raise SourceMistakeError(
                "what is subtracted must be a known constant from -32767 to 32767", subtracted.text
            )
        return Argument(subtracted.text, -subtracted.value)

    return [argument(text) for text in alias.arguments.split()]


def _fit(candidate: Form, arguments: list[Argument], mode: Mode | None) -> Instruction:
    operands = candidate.operands
    arguments = list(arguments)
    for position, operand in enumerate(operands):
        if operand.optional and len(arguments) == len(operands) - 1:
            arguments.insert(position, Argument("", Register("m", ZERO)))
        elif operand.optional and [argument.value for argument in arguments[position : position + 1]] == [("a", ZERO)]:
            arguments[position] = Argument("", Register("m", ZERO))  # as the vendor's assembler allows
    if len(arguments) != len(operands):
        raise _MismatchError((0, 0), f"{candidate.mnemonic} takes {len(operands)} operands, not {len(arguments)}")
    values = []
    fixup = None
    for position, (operand, argument) in enumerate(zip(operands, arguments, strict=True), 1):
        value = _fit_operand(operand, argument, position)
        if not isinstance(value, int):
            value, fixup = 0, (operand.relocation, value)
        values.append(value)
    if mode and not candidate.runs_in(mode):
        other = "supervisor" if mode == "worker" else "worker"
        raise _MismatchError(
            (len(operands) + 1, 0), f"only a {other} has this form of {candidate.mnemonic}; is .{other} missing?"
        )
    return Instruction(candidate, tuple(values), fixup)


def _fit_operand(operand: Operand, argument: Argument, position: int) -> Expression:
    def mismatch(closeness: int, wanted: str) -> _MismatchError:
        return _MismatchError((position, closeness), f"operand {position} must {wanted}", argument.text)

    value = argument.value
    if operand.is_register or isinstance(value, Register):
        if not isinstance(value, Register) or value.kind != operand.kind:
            raise mismatch(0, f"be {_KIND_NAMES.get(operand.kind, 'a constant')}")
        # :B and :BL have one encoding, and the vendor's assembler takes either for the other.
        if argument.suffix.removesuffix("L") != operand.suffix.removesuffix("L"):
            raise mismatch(1, f'end in "{operand.suffix}"' if operand.suffix else "have no suffix")
        return value.number
    if not isinstance(value, int):
        if not operand.relocation:
            raise mismatch(1, "be a constant that is already known")
        return value
    if operand.kind == "hi":
        if value & 0xFFFFF or not -(2**31) <= value < 2**32:
            raise mismatch(2, "have its low 20 bits clear")
        return value & 0xFFFFFFFF
    if value not in operand.values:
        raise mismatch(2, f"be from {operand.values[0]} to {operand.values[-1]}, not {value}")
    return value


def check_bundle(halves: list[Instruction]) -> None:
    if len(halves) != 2:
        raise SourceMistakeError(f"a bundle holds two instructions, not {len(halves)}")
    main, aux = halves
    if main.form.is_aux or not aux.form.is_aux:
        lanes = " and then ".join("aux" if half.form.is_aux else "main" for half in halves)
        raise SourceMistakeError(f"a bundle holds a main instruction and then an aux one, not {lanes}")
    if not main.form.can_bundle:
        raise SourceMistakeError(f"{main.form.mnemonic} cannot be part of a bundle")
    if clash := main.written & aux.written:
        raise SourceMistakeError(f"both halves of the bundle write {min(clash)}")
