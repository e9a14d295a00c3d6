"""A case for each form of a worker's instructions, made from its row in the instruction table."""

import re
from collections.abc import Iterator

import numpy as np

from ipuflow.asm.disassembler import decode
from ipuflow.selftest.harness import FIRST_AUX, RECORD_WORDS, TRIALS, Case, State, blank_state, record_addresses
from ipuflow.target.isa.forms import REGISTER_SPAN, Form, Operand, all_forms

# We emit none of these. The simulator only infers what most of them do, so a card may well differ.
NEVER_EMITTED = re.compile(r".*(class|slic|sufromui|grand|rmask|stacc|aop)|ldd16.*|ld64(a32|b16).*|ldb16b16|f16v2sigm")
# Every case needs the first of these to run at all. The matrix unit and traps have steps of their own.
_TESTED_ELSEWHERE = re.compile(r"exit.*|br|get|put|uget|uput|.*amp|trap")
_USES_ACCUMULATORS = re.compile(r".*(acc|mac|gina|mix|axpy)")
_NEEDS_POSITIVE = re.compile(r".*(ln|log2|sqrt|oorx|toui32)")
_TAKES_INTEGERS = re.compile(r"(?!f(8|16|32)).*|.*fromu?i32")

_CONTROL_FLOW = {
    **{
        branch: [f"{branch} $m0, 1f", "add $m1, $m1, 1", "1:"]
        for branch in ("brz", "brnz", "brneg", "brpos", "brnzdec")
    },
    "bri": ["bri 1f", "add $m1, $m1, 1", "1:"],
    "call": ["call $m2, 1f", "2: add $m1, $m1, 1", "1: setzi $m3, 2b", "sub $m2, $m2, $m3", "zero $m3"],
    "rpt": ["and $m0, $m0, 7", "REPEAT $m0, 1f", "{ add $m1, $m1, 1 ; fnop }", "1:"],
}
_CLEAR_ACCUMULATORS = ["setzi $a7, 1 << CSR_W_FP_CLR__ZAACC__SHIFT", "uput $FP_CLR, $a7", "uput $TAS, $a0"]
_READ_ACCUMULATORS = ["f32v2gina $a0:1, $azeros, 0", "f32v2gina $a2:3, $azeros, 0"]
_FP8_FORMATS = {"f143": 3, "f152": 0}
# The largest value of each operand that says where memory is accessed, so that the access stays in its record.
_ADDRESSING = {"offset": 1, "stride": 3}


def instruction_cases() -> dict[str, list[Case]]:
    """By mnemonic."""
    rng = np.random.default_rng(0)
    cases: dict[str, list[Case]] = {}
    for mnemonic, lines in _CONTROL_FLOW.items():
        state = blank_state()
        state[:, 0, 0] = rng.integers(-2, 3, TRIALS).astype(np.uint32)
        cases[mnemonic] = [Case(f"try_{mnemonic}", lines, state)]
    for number, form in enumerate(all_forms()):
        mnemonic = form.mnemonic
        is_skipped = NEVER_EMITTED.fullmatch(mnemonic) or _TESTED_ELSEWHERE.fullmatch(mnemonic)
        if form.runs_in("worker") and mnemonic not in _CONTROL_FLOW and not is_skipped:
            cases.setdefault(mnemonic, []).extend(_cases_of(form, f"try_{mnemonic}_{number}", rng))
    return cases


def _cases_of(form: Form, name: str, rng: np.random.Generator) -> Iterator[Case]:
    state: State = rng.integers(1 << 32, size=blank_state().shape, dtype=np.uint32)
    registers = state[:, 0]
    if not _TAKES_INTEGERS.fullmatch(form.mnemonic):
        registers[:, FIRST_AUX:] = _floats(form.mnemonic, rng)
    values = _operand_values(form, rng)
    for operand, value in zip(form.operands, values, strict=True):
        if operand.kind in ("m", "m2"):
            _aim(form, operand, registers[:, value:], rng)
    instruction = decode([form.encode(*values)], "worker")

    if _USES_ACCUMULATORS.fullmatch(form.mnemonic):
        start = "f16v4acc $a0:1" if form.mnemonic.startswith("f16") else "f32v4acc $a0:3"
        yield Case(name, [*_CLEAR_ACCUMULATORS, start, instruction, *_READ_ACCUMULATORS], state)
    elif "f8" in form.mnemonic:
        for format_name, bits in _FP8_FORMATS.items():
            settings = [f"setzi $a7, {bits}", "uput $FP_NFMT, $a7", "uput $FP_SCL, $azero"]
            yield Case(f"{name}_{format_name}", [*settings, instruction], state)
    else:
        yield Case(name, [instruction], state)


def _floats(mnemonic: str, rng: np.random.Generator) -> State:
    """For $a0 to $a7. They are ordinary numbers, since infinities and NaNs have their own steps."""
    words = RECORD_WORDS - FIRST_AUX
    if mnemonic.startswith("f8"):
        not_a_number = 0x80
        codes = rng.integers(256, size=(TRIALS, 4 * words), dtype=np.uint8)
        return np.where(codes == not_a_number, 0, codes).astype(np.uint8).view(np.uint32)
    dtype = np.dtype(np.float16 if mnemonic.startswith("f16") else np.float32)
    values = rng.normal(0, 2, (TRIALS, 4 * words // dtype.itemsize))
    if _USES_ACCUMULATORS.fullmatch(mnemonic):  # how the accumulators round is not known, so their sums are exact
        values = np.rint(values) + 0.0
    if _NEEDS_POSITIVE.fullmatch(mnemonic):
        values = abs(values)
    if mnemonic.endswith("clamp"):  # whose bounds must be in order
        values.sort()
    return values.astype(dtype).view(np.uint32)


def _operand_values(form: Form, rng: np.random.Generator) -> list[int]:
    """Sources take registers from 0 up, and a result comes after them. Immediates are random."""
    values = {}
    next_free = {"m": 0, "a": 0}
    for operand in sorted(form.operands, key=lambda operand: operand.writes):
        if operand.is_register:
            span = REGISTER_SPAN[operand.kind]
            file = operand.kind[0]
            first = max(next_free[file], 4) if operand.writes and file == "a" else next_free[file]
            values[operand.name] = first + -first % span
            next_free[file] = values[operand.name] + span
        elif operand.name in _ADDRESSING:
            values[operand.name] = _ADDRESSING[operand.name]
        elif operand.name == "flags":
            values[operand.name] = 0
        elif operand.name == "mode" or form.mnemonic in ("shl", "shr", "shrs"):
            values[operand.name] = int(rng.integers(1, 4))
        elif operand.name == "select":
            values[operand.name] = int(rng.integers(4))
        else:
            values[operand.name] = operand.values[rng.integers(len(operand.values))]
    return [values[operand.name] for operand in form.operands]


def _aim(form: Form, operand: Operand, registers: State, rng: np.random.Generator) -> None:
    """Give the registers of an operand values that are valid for it, where random bits would not be."""
    if operand.name == "base":
        registers[:, 0] = record_addresses(1)
    elif operand.name == "delta":
        registers[:, 0] = 16 * rng.integers(2, size=TRIALS)
    elif operand.name in _ADDRESSING:
        registers[:, 0] = rng.integers(_ADDRESSING[operand.name] + 1, size=TRIALS)
    elif operand.name == "pointers":
        registers[:, :2] = _packed_pointers()
    elif operand.name == "strides":
        registers[:, 0] = 1 << 20 | 2 << 10 | 3
    elif operand.name == "test":
        registers[:, 0] = rng.integers(2, size=TRIALS)
    elif form.mnemonic == "tapack" and operand.reads:
        registers[:, 0] = record_addresses(1 + rng.integers(3).item())
    elif form.mnemonic in ("shl", "shr", "shrs") and operand.name == "b":
        registers[:, 0] = rng.integers(32, size=TRIALS)


def _packed_pointers() -> State:
    """As `tapack` leaves them: two addresses of 21 bits, with the third split over the bits above them."""
    first, second, third = (record_addresses(plane) for plane in (1, 2, 3))
    return np.stack([first | (third & 0x7FF) << 21, second | third >> 11 << 21], axis=1).astype(np.uint32)
