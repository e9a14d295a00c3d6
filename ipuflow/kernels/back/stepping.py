"""Letting loads and stores advance their own cursors, so that a loop needs no instruction for that."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ipuflow.kernels.back.machine import Code, MachineOp, Slot, VirtualRegister, access_op, integer_constant
from ipuflow.kernels.ir import WORD, SsaNode
from ipuflow.kernels.middle.addresses import fitting

_SHORT_STEPS = range(-128, 128)  # in elements
_SHORT_ADDENDS = range(-0x8000, 0x10000)


class CursorLoop(NamedTuple):
    preheader: Code
    body: list[Code]
    in_every_pass: list[Code]  # the blocks of the body that no branch skips. The latch is the last


def fold_steps(loops: Sequence[CursorLoop], may_add_bases: bool) -> None:
    """Replace each "advance" at the end of a loop by steps, and by an addition for any distance that is left."""
    for loop in loops:
        stepper = _Stepper(loop, may_add_bases)
        latch = loop.in_every_pass[-1]
        for advance in [op for op in latch.ops if op.role == "advance"]:
            assert advance.access
            assert advance.access.cursor
            distance = stepper.step(advance.access.cursor)
            at = latch.ops.index(advance)
            latch.ops[at : at + 1] = [stepper.addition(advance.writes[0], distance)] if distance else []


class _Stepper:
    def __init__(self, loop: CursorLoop, may_add_bases: bool) -> None:
        self.loop = loop
        self.may_add_bases = may_add_bases
        self._constants: dict[int, Slot] = {}

    def _constant(self, value: int) -> Slot:
        if value not in self._constants:
            remake = partial(integer_constant, value & WORD)
            self._constants[value] = VirtualRegister("m", remake=remake).whole
            self.loop.preheader.ops += remake(self._constants[value])
        return self._constants[value]

    def addition(self, slot: Slot, distance: int) -> MachineOp:
        if distance in _SHORT_ADDENDS:
            return MachineOp(f"add {{0}}, {{1}}, {distance}", [slot], [slot])
        return MachineOp("add {0}, {1}, {2}", [slot], [slot, self._constant(distance)])

    def step(self, cursor: SsaNode) -> int:
        """Only the last block that uses a cursor may move it. Gives the distance that is still to be added."""

        def positions(code: Code) -> list[int]:
            return [at for at, op in enumerate(code.ops) if op.text and op.access and op.access.cursor is cursor]

        code = next((code for code in reversed(self.loop.body) if positions(code)), None)
        goal: int = cursor.data
        if code is None or code not in self.loop.in_every_pass:
            return goal
        accesses = [(at, access) for at in positions(code) if (access := code.ops[at].access)]
        position = 0
        for turn, (at, access) in enumerate(accesses):
            op = code.ops[at]
            later = [other for _, other in accesses[turn + 1 :]]
            target = min([goal, *(other.offset for other in later)])
            step = target - position
            offset = access.offset - position
            can_reach = all(fitting(other.offset - target, other.size) == other.offset - target for other in later)
            has_form = step // access.size in _SHORT_STEPS or not op.stores or op.reads[0].variable.file == "a"
            can_step = can_reach and has_form and step % access.size == 0
            if can_step and step and offset and not later and self._is_short_of_slots(code):
                op = self._with_own_base(op, offset)
                offset = 0
            step = step if can_step and not offset else 0
            stride = None if step // access.size in _SHORT_STEPS else self._constant(step // access.size)
            code.ops[at] = access_op(op, replace(access, offset=offset), step, stride)
            position += step
        return goal - position

    def _is_short_of_slots(self, code: Code) -> bool:
        lanes = [op.lane for op in code.ops if op.text and op.role != "copy"]
        return self.may_add_bases and code.repeat is not None and lanes.count("main") >= lanes.count("aux")

    def _with_own_base(self, op: MachineOp, offset: int) -> MachineOp:
        """An access that steps has no offset, so that must be part of its base."""
        base = VirtualRegister("m").whole
        reads = list(op.reads)
        self.loop.preheader.ops.append(MachineOp(f"add {{0}}, {{1}}, {offset}", [base], [reads[op.stores]]))
        reads[op.stores] = base
        return replace(op, reads=reads)
