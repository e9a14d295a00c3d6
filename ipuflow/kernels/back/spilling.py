"""Rewriting code so that some variables live in memory, or are made again where they are used."""

from collections.abc import Sequence

from ipuflow.kernels.back.machine import Code, MachineOp, Slot, VirtualRegister, copy

_NEAR = 1  # instructions that may come between two uses of a value that stays in its register


def spill(codes: Sequence[Code], victims: set[VirtualRegister]) -> None:
    homes = {victim: VirtualRegister("s", victim.width) for victim in victims if not victim.remake}
    for code in codes:
        spiller = _Spiller(victims, homes)
        for position, op in enumerate(code.ops):
            if op.role == "copy" and op.writes == op.reads:
                continue
            if any(slot.variable in victims for slot in (*op.writes, *op.reads)):
                spiller.rewrite(op, position)
            else:
                spiller.ops.append(op)
        code.ops = spiller.ops


class _Spiller:
    def __init__(self, victims: set[VirtualRegister], homes: dict[VirtualRegister, VirtualRegister]) -> None:
        self.victims = victims
        self.homes = homes
        self.ops: list[MachineOp] = []
        self._recent: dict[VirtualRegister, tuple[Slot, Slot, int]] = {}  # the part last used, its stand-in, and when

    def rewrite(self, op: MachineOp, position: int) -> None:
        if any(slot.variable in self.victims and slot.variable.remake for slot in op.writes):
            return
        if op.role == "copy" and (op.writes[0].variable in self.victims) != (op.reads[0].variable in self.victims):
            (target,) = op.writes
            (source,) = op.reads
            self._recent.pop(target.variable, None)
            self.ops += self._fill(target, source) if source.variable in self.victims else self._save(target, source)
            return
        spilled = dict.fromkeys(slot for slot in (*op.reads, *op.writes) if slot.variable in self.victims)
        stand_ins = {slot: self._stand_in(slot, slot in op.reads, slot in op.writes, position) for slot in spilled}
        after = [save for slot in spilled if slot in op.writes for save in self._save(slot, stand_ins[slot])]
        op.writes, op.reads = ([stand_ins.get(slot, slot) for slot in slots] for slots in (op.writes, op.reads))
        if op.role == "count_down":
            op, after = (
                MachineOp("add {0}, {1}, -1", op.writes, op.reads),
                [*after, MachineOp("brpos", (), op.reads, role="branch")],
            )
        self.ops += [op, *after]

    def _stand_in(self, slot: Slot, is_read: bool, is_written: bool, position: int) -> Slot:
        variable = slot.variable
        held, register, when = self._recent.get(variable, (slot, slot, -1 - _NEAR - 1))
        is_held = held.first <= slot.first and slot.first + slot.width <= held.first + held.width
        if is_held and not is_written and position - when <= _NEAR + 1 and not variable.is_stand_in:
            # It now lives long enough that it may have to be spilled in its turn.
            register.variable.is_pinned = False
            self._recent[variable] = held, register, position
            return register.part(slot.first - held.first, slot.width)
        register = VirtualRegister(
            variable.file, slot.width, is_pinned=True, is_stand_in=True, remake=variable.remake
        ).whole
        self._recent[variable] = slot, register, position
        self.ops += self._fill(register, slot) if is_read else []
        return register

    def _fill(self, target: Slot, slot: Slot) -> list[MachineOp]:
        if slot.variable.remake:
            return slot.variable.remake(target)
        return _moves(target, slot._replace(variable=self.homes[slot.variable]))

    def _save(self, slot: Slot, source: Slot) -> list[MachineOp]:
        return _moves(slot._replace(variable=self.homes[slot.variable]), source)


def _moves(target: Slot, source: Slot) -> list[MachineOp]:
    width = min(target.width, 2)
    return [copy(target.part(first, width), source.part(first, width)) for first in range(0, target.width, width)]
