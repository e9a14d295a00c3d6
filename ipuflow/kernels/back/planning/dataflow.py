"""A block as steps that make and use *words*, which are the values of single floating-point registers.

Copies between registers disappear, since they only give a word another name. So do the loads that may be made at any
time, and again: each becomes the *home* of its words, from which they are fetched when they are needed.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from ipuflow.kernels.back.bundling import must_follow
from ipuflow.kernels.back.machine import MachineOp, Slot, VirtualRegister, access_op, copy
from ipuflow.kernels.ir import Affine, MemoryRange
from ipuflow.kernels.middle.addresses import fitting

Words: TypeAlias = tuple[int, ...]  # one, or a pair


class UnplannableError(Exception):
    """The block has something that the planner does not follow."""


@dataclass(eq=False)
class Home:
    """Where a word or a pair can be loaded from: a variable that lies in memory, or a load that may be repeated."""

    place: Slot | MachineOp
    needs: set["PlannedStep"] = field(default_factory=set)  # the steps that make its address

    def load(self, target: Slot, first: int) -> MachineOp:
        if isinstance(self.place, Slot):
            source = self.place.part(first, target.width)
            return memory_copy(target, source) if is_planned(source) else copy(target, source)
        op = self.place.with_slots([target], self.place.reads)
        if target.width == self.place.writes[0].width:
            return op
        assert op.access
        return access_op(op, replace(op.access, mnemonic="ld32", size=4, offset=op.access.offset + 4 * first))


class HomePart(NamedTuple):
    home: Home
    first: int


@dataclass(eq=False)
class PlannedStep:
    """An instruction, or with no `op`, the handing on of words to a variable that outlives the block."""

    op: MachineOp | None
    operands: list[Words | None]  # for each slot that it reads. None stands for one that is not planned
    result: Words = ()
    target: Slot | None = None
    needs: set["PlannedStep"] = field(default_factory=set)


def is_planned(slot: Slot) -> bool:
    return slot.variable.file == "a" and slot.variable.number is None


def memory_copy(target: Slot, source: Slot) -> MachineOp:
    """One side is a variable that is about to be spilled, which will make this a load or a store."""
    return MachineOp("mov {0}, {1}", [target], [source], role="copy")


class Dataflow:
    def __init__(self, ops: Sequence[MachineOp], outliving: set[tuple[VirtualRegister, int]]) -> None:
        """`outliving` has the words of variables that are alive after the last of `ops`."""
        self.steps: list[PlannedStep] = []
        self.homes: dict[int, HomePart] = {}
        self.inputs: dict[VirtualRegister, Words] = {}  # the variables that are read before they are written
        self.outputs: dict[VirtualRegister, list[PlannedStep]] = defaultdict(list)
        self._count = 0
        self._current: dict[tuple[VirtualRegister, int], int] = {}
        for op in ops:
            self._add(op)
        self._add_outputs(outliving)
        self.users: dict[int, list[PlannedStep]] = defaultdict(list)
        for step in self.steps:
            for word in (word for words in step.operands if words for word in words):
                self.users[word].append(step)
        self.pairs = {
            word: words for step in self.steps for words in step.operands if words and words[1:] for word in words
        }
        self._link()
        for step in [step for step in self.steps if self._may_repeat(step)]:
            self._float(step)
        if any(variable.remake and self._is_taken_apart(words) for variable, words in self.inputs.items()):
            raise UnplannableError

    def _new_words(self, width: int) -> Words:
        self._count += width
        return tuple(range(self._count - width, self._count))

    def _read(self, slot: Slot) -> Words:
        variable = slot.variable
        keys = [(variable, slot.first + at) for at in range(slot.width)]
        if variable not in self.inputs and any(key not in self._current for key in keys):
            words = self.inputs[variable] = self._new_words(variable.width)
            home = Home(variable.whole)
            self.homes |= {word: HomePart(home, at) for at, word in enumerate(words)}
        return tuple(self._current[key] if key in self._current else self.inputs[variable][key[1]] for key in keys)

    def _add(self, op: MachineOp) -> None:
        slots = [slot for slot in (*op.writes, *op.reads) if is_planned(slot)]
        is_special = op.is_ordered or op.lane == "alone" or any(slot.variable.width > 2 for slot in slots)
        if is_special or any(map(is_planned, op.writes[1:])):
            raise UnplannableError
        operands = [self._read(slot) if is_planned(slot) else None for slot in op.reads]
        result: Words = ()
        if op.writes and is_planned(target := op.writes[0]):
            copied = operands[0] if op.role == "copy" else None
            result = copied or self._new_words(target.width)
            self._current |= {(target.variable, target.first + at): word for at, word in enumerate(result)}
            if copied:
                return
        if op.role != "copy" or op.writes != op.reads:
            self.steps.append(PlannedStep(op, operands, result))

    def _add_outputs(self, outliving: set[tuple[VirtualRegister, int]]) -> None:
        for variable in dict.fromkeys(variable for variable, _ in self._current):
            before = self.inputs.get(variable, (-1, -1))
            written = (at for at in range(variable.width) if (variable, at) in self._current)
            changed = [
                at for at in written if (variable, at) in outliving and self._current[variable, at] != before[at]
            ]
            if changed:
                target = Slot(variable, changed[0], len(changed))
                self.steps.append(PlannedStep(None, [self._read(target)], target=target))
                self.outputs[variable].append(self.steps[-1])

    def _link(self) -> None:
        makers = {word: step for step in self.steps for word in step.result}
        writer: dict[Hashable, PlannedStep] = {}
        readers: dict[Hashable, list[PlannedStep]] = defaultdict(list)
        accesses: list[tuple[PlannedStep, MachineOp]] = []
        for step in self.steps:
            step.needs = {makers[word] for words in step.operands if words for word in words if word in makers}
            if step.target:
                old = self.inputs.get(step.target.variable, ())[step.target.first :][: step.target.width]
                step.needs |= {user for word in old for user in self.users[word] if user is not step}
            if not (op := step.op):
                continue
            writes, reads = (
                [slot.variable for slot in slots if not is_planned(slot)] for slots in (op.writes, op.reads)
            )
            step.needs |= {writer[variable] for variable in (*writes, *reads) if variable in writer}
            step.needs |= {reader for variable in writes for reader in readers.pop(variable, ())}
            writer |= dict.fromkeys(writes, step)
            for variable in reads:
                readers[variable].append(step)
            if op.place:
                step.needs |= {earlier for earlier, other in accesses if _conflicts(other, op)}
                accesses.append((step, op))

    def _is_taken_apart(self, words: Words) -> bool:
        operands = (operand for word in words for user in self.users[word] for operand in user.operands if operand)
        return len(words) > 1 and any(operand != words and set(operand) & set(words) for operand in operands)

    def _may_repeat(self, step: PlannedStep) -> bool:
        """Whether it is a load, all of whose users come before anything that could change what it gives."""
        op = step.op
        if not (op and step.result and op.lane == "main") or any(step.operands):
            return False
        if self._is_taken_apart(step.result):
            is_plain = op.access and len(op.reads) == 2 and fitting(op.access.offset + 4, 4)
            if not is_plain:
                return False
        users = [user for word in step.result for user in self.users[word]]
        last_use = max(map(self.steps.index, users), default=0)
        earlier = self.steps[: last_use + 1]
        return not any(self._spoils(other, step) for other in earlier[self.steps.index(step) + 1 :])

    @staticmethod
    def _spoils(step: PlannedStep, load: PlannedStep) -> bool:
        assert load.op
        if not step.op or load not in step.needs:
            return False
        changes_address = any(slot.variable is read.variable for slot in step.op.writes for read in load.op.reads)
        return changes_address or bool(step.op.place and load.op.place and _conflicts(load.op, step.op))

    def _float(self, load: PlannedStep) -> None:
        assert load.op
        users = {user for word in load.result for user in self.users[word]}
        home = Home(load.op, load.needs)
        self.homes |= {word: HomePart(home, at) for at, word in enumerate(load.result)}
        self.steps.remove(load)
        for step in self.steps:
            if self._spoils(step, load):
                step.needs |= users - {step}
            if load in step.needs:
                step.needs = step.needs - {load} | load.needs


def _conflicts(earlier: MachineOp, later: MachineOp) -> bool:
    """Two arguments may be one array, so a store may change a load from any that lies at the same distance."""
    assert earlier.place
    assert later.place
    if earlier.stores or not later.stores:
        return must_follow(earlier, later)
    return earlier.place.may_overlap(later.place) or _without_array(earlier.place).may_overlap(
        _without_array(later.place)
    )


def _without_array(place: MemoryRange) -> MemoryRange:
    terms = tuple(term for term in place.address.terms if not (term[0].op == "argument" and term[0].zeros))
    return MemoryRange(1, Affine(terms, place.address.constant), place.size)
