"""From words to text that assembles to the same words."""

from collections.abc import Sequence

from ipuflow.asm.source import AsmError
from ipuflow.target.isa.forms import BUNDLED, Form, Mode, Operand, form_of
from ipuflow.target.isa.registers import Register


def decode(words: Sequence[int], mode: Mode) -> str:
    """Text for `words`, with one instruction or bundle on each line."""
    lines = []
    pending = [int(word) for word in reversed(words)]
    while pending:
        word = pending.pop()
        first = _form(word, mode)
        if first.mnemonic == "sendpicp":
            lines += [_text(first, word), *([f".long {pending.pop():#010x}"] if pending else [])]
        elif not word & BUNDLED:
            lines.append(_text(first, word))
        else:
            partner = pending.pop() if pending else 0
            second = _form(partner, mode) if partner & BUNDLED else None
            if mode != "worker" or first.is_aux or second is None or not second.is_aux:
                raise AsmError(f"{word:#010x} opens a bundle, which needs a worker and a main and an aux half")
            lines.append(f"{{ {_text(first, word)} ; {_text(second, partner)} }}")
    return "\n".join(lines)


def _form(word: int, mode: Mode) -> Form:
    found = form_of(word) if 0 <= word < 2**32 else None
    if found is None or not found.runs_in(mode):
        raise AsmError(f"{word:#010x} is not a {mode} instruction")
    return found


def _text(instance: Form, word: int) -> str:
    mnemonic = instance.mnemonic
    kinds = [operand.kind for operand in instance.operands]
    if "u" in kinds and mnemonic in ("add", "sub", "cmpeq", "min", "max"):
        mnemonic += "z"  # or the signed form would be chosen
    elif "hi" in kinds and instance.operands[-1].unpack(word) == 0:
        mnemonic += "hi"  # or a zero would be given the low form
    operands = ", ".join(_operand(operand, operand.unpack(word)) for operand in instance.operands)
    return f"{mnemonic} {operands}"


def _operand(operand: Operand, value: int) -> str:
    if operand.is_register:
        return f"{Register(operand.kind, value)}{operand.suffix}"
    return str(value) if value < 1024 else hex(value)


def text_or_data(words: Sequence[int], mode: Mode) -> str:
    try:
        return decode(words, mode)
    except AsmError:
        return ".long " + ", ".join(f"{word:#010x}" for word in words)
