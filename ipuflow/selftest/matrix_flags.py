"""Finding the matrix unit's flags on the card itself. Each tile tries one value, and shows what that turns on."""

from dataclasses import dataclass, replace

import numpy as np

from ipuflow import baremetal
from ipuflow.base.arrays import AnyArray
from ipuflow.cache.artifacts import Artifact
from ipuflow.driver import sdk
from ipuflow.driver.debug import Debugger
from ipuflow.selftest.card import CardUnderTest, MismatchError, source, start
from ipuflow.target import amp

_SUMS = 0x60000
_UNITS = 8
_UNIT_BYTES = 32
_SECONDS = 2e-3  # a real tile takes about one millisecond to leave its bootloader
_F143_ONE_TO_FOUR = [0x40, 0x48, 0x4C, 0x50]


@dataclass(frozen=True)
class _Probe:
    instruction: str
    input_register: str
    counting: AnyArray  # the numbers 1, 2 and so on, in the operands' type, up to the number of phases


_PROBES = {
    "F16V4": _Probe("f16v4sisoamp", "$a0:1", np.arange(1, 5, dtype=np.float16)),
    "F8V8": _Probe("f8v8hihov4amp", "$a0:1", np.array(_F143_ONE_TO_FOUR, np.uint8)),
    "F32": _Probe("f32sisoamp", "$a0", np.arange(1, 9, dtype=np.float32)),
}


def find_flags(card: CardUnderTest) -> str:
    """Flags that the SDK gave, or that were kept from before, are only confirmed."""
    meanings = _try_every_value(card)
    given = amp.flag_names(card.device.amp_flags) if card.device.amp_flags else {}
    found: dict[str, int] = {}
    for name, value in sorted(meanings, key=lambda meaning: meaning[1]):
        found.setdefault(name, value)
    if missing := [name for name in amp.NEEDED if name not in found]:
        raise MismatchError(f"no value acts as {', '.join(missing)}; those that act as anything are {found}")
    if given and all((name, given[name]) in meanings for name in amp.NEEDED):
        return "the flags that were given act as they should"
    if given and card.device.amp_flags != sdk.kept_flags():
        raise MismatchError(f"the SDK's header gives {given}, but the card acts as if they were {found}")
    card.device = replace(card.device, amp_flags=tuple(found.get(name, amp.UNDEFINED) for name in amp.NAMES))
    card.has_new_flags = True
    return "found " + ", ".join(f"{name}={found[name]}" for name in amp.NEEDED)


def _try_every_value(card: CardUnderTest) -> set[tuple[str, int]]:
    """Each value that acts as a flag, with the name of that flag."""
    candidates = [(operand_type, value) for operand_type in _PROBES for value in amp.FLAG_VALUES]
    programs = {operand_type: _program(probe) for operand_type, probe in _PROBES.items()}
    executables = [baremetal.link([programs[kind]], symbols={"CANDIDATE": value}) for kind, value in candidates]
    with start(card.device, executables) as running:
        running.wait(_SECONDS)
        steps = [_step_shown(running.tile(tile)) for tile in range(len(candidates))]
    return {
        (name, value)
        for (operand_type, value), step in zip(candidates, steps, strict=True)
        if step and (name := amp.name_of(operand_type, step)) in amp.NAMES
    }


def _program(probe: _Probe) -> Artifact:
    weights = np.zeros((len(probe.counting), _UNIT_BYTES // probe.counting.nbytes), probe.counting.dtype)
    weights[:, 0] = probe.counting
    defines = {
        "SUMS": _SUMS,
        "INSTRUCTION": probe.instruction,
        "INPUT": probe.input_register,
        "ONE": int.from_bytes(probe.counting[:1].tobytes(), "little"),
        "WEIGHT_WORDS": ", ".join(map(hex, weights.ravel().view(np.uint32))),
    }
    return baremetal.assemble(source("matrix_flag"), defines=defines)


def _step_shown(tile: Debugger) -> amp.AmpStep | None:
    """An engine is two units. None if the tile faulted on its value, or its sums follow no one step."""
    record = tile.read(_SUMS, 4 * _UNITS + 4)
    sums = np.frombuffer(record, "<f4", _UNITS)
    is_finished = any(record[-4:])
    units = np.count_nonzero(sums)
    if not is_finished or not units or units % 2 or (sums[:units] != sums[0]).any() or sums[0] % 1:
        return None
    return amp.AmpStep(engines=int(units) // 2, phase=int(sums[0]) - 1)
