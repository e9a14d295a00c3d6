"""Giving registers to the steps of a block, in one order.

Each instruction goes in the first bundle that has room for it, and takes the register that lets it start soonest, if
need be from a word that is not wanted for some time. So loads and spills find the slots that arithmetic leaves idle.
"""

import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ipuflow.kernels.back.machine import A_REGISTERS, MachineOp, Slot, VirtualRegister, copy
from ipuflow.kernels.back.planning.dataflow import Dataflow, Home, HomePart, PlannedStep, Words, memory_copy

_STEPS_OVERLAPPED = 3


class Recipe(NamedTuple):
    """What the search may vary."""

    order: Sequence[PlannedStep]
    residents: Mapping[VirtualRegister, int]  # variables that keep a register for a whole loop
    seed: int  # for the weights of the costs below
    loads_in_place: bool = False  # the next value of a resident is loaded into its registers, and not moved there


def _first_free(busy: int, time: int) -> int:
    free = ~busy >> time
    return time + (free & -free).bit_length() - 1


class RegisterPlacer:
    def __init__(self, flow: Dataflow, recipe: Recipe, registers: VirtualRegister, is_overlapped: bool) -> None:
        """`registers` stands for the whole $a file."""
        self.flow = flow
        self.registers = registers
        self.residents = recipe.residents
        self.loads_in_place = recipe.loads_in_place
        self.times: dict[MachineOp, int] = {}  # the instructions, in an order that keeps their meaning
        self.homes = dict(flow.homes)
        self.content: list[int | None] = [None] * A_REGISTERS
        self.usable = min(recipe.residents.values(), default=A_REGISTERS)
        self.ready = [0] * A_REGISTERS  # the first bundle that can read each register
        self.free = [0] * A_REGISTERS  # and the first that can write it
        self.busy = {"main": 0, "aux": 0}  # a bit for each bundle
        self.done: dict[PlannedStep, int] = {}
        self.stored: dict[Home, int] = {}
        self.pair_homes: dict[Words, Home] = {}
        self.position = 0
        self.uses: dict[int, list[int]] = defaultdict(list)  # the positions that are still to come, the next one last
        for position in reversed(range(len(recipe.order))):
            for word in {word for words in recipe.order[position].operands if words for word in words}:
                self.uses[word].append(position)
        for variable, first in recipe.residents.items():
            for register, word in enumerate(flow.inputs[variable], first):
                self.content[register] = word
                del self.homes[word]

        weights = random.Random(recipe.seed)
        self.reload_cost = weights.uniform(0.5, 2)
        self.spill_cost = weights.uniform(0.3, 2)
        self.urgency_cost = weights.uniform(1, 6)
        self.turn_cost = weights.uniform(0, 3) if is_overlapped else 0
        self.length = len(recipe.order)
        self.prefers_moves = weights.random() < 0.5
        self.biases = [weights.uniform(0, 0.1) for _ in range(A_REGISTERS)]
        for self.position, step in enumerate(recipe.order):
            self._place(step)

    def _slot(self, register: int, width: int) -> Slot:
        return Slot(self.registers, register, width)

    def _numbers(self, slots: Sequence[Slot]) -> list[int]:
        return [
            at for variable, first, width in slots if variable is self.registers for at in range(first, first + width)
        ]

    def _emit(self, op: MachineOp, earliest: int) -> int:
        reads = self._numbers(op.reads)
        writes = self._numbers(op.writes)
        for register in reads:
            earliest = max(earliest, self.ready[register])
        for register in writes:
            earliest = max(earliest, self.free[register])
        time = _first_free(self.busy[op.lane], earliest)
        self.busy[op.lane] |= 1 << time
        for register in reads:
            self.free[register] = max(self.free[register], time)
        for register in writes:
            self.ready[register] = self.free[register] = time + 1
        self.times[op] = time
        return time

    def _place(self, step: PlannedStep) -> None:
        held: dict[Words, int] = {}
        for words in sorted(filter(None, step.operands), key=len, reverse=True):
            locked = {register + at for other, register in held.items() for at in range(len(other))}
            held[words] = self._fetch(words, locked)
        for word in {word for words in held for word in words}:
            self.uses[word].pop()
        earliest = max((self.done[need] + 1 for need in step.needs), default=0)
        if step.op is None:
            self.done[step] = self._hand_on(step, held, earliest)
            return
        op = step.op
        reads = [
            self._slot(held[words], len(words)) if words else slot
            for words, slot in zip(step.operands, op.reads, strict=True)
        ]
        writes = list(op.writes)
        if step.result:
            earliest = max(
                [earliest, *(self.ready[first + at] for words, first in held.items() for at in range(len(words)))]
            )
            register = self._resident_register(step.result)
            if register is None:
                register = self._choose(step.result, op.lane, earliest, set())
            self._vacate(register, len(step.result))
            self.content[register : register + len(step.result)] = step.result
            writes[0] = self._slot(register, len(step.result))
        self.done[step] = self._emit(op.with_slots(writes, reads), earliest)

    def _resident_register(self, words: Words) -> int | None:
        """What is the next value of a resident goes straight there, once the old value has been used."""
        for variable, first in self.residents.items():
            for output in self.flow.outputs.get(variable, ()):
                assert output.target
                if output.operands[0] == words:
                    old = self.flow.inputs[variable][output.target.first :][: output.target.width]
                    if not any(self.uses[word] for word in old):
                        return first + output.target.first
        return None

    def _hand_on(self, step: PlannedStep, held: Mapping[Words, int], earliest: int) -> int:
        assert step.target
        ((words, register),) = held.items()
        source = self._slot(register, len(words))
        if step.target.variable not in self.residents:
            time = self._emit(memory_copy(step.target, source), earliest)
            home = Home(step.target)
            self.stored[home] = time + 1
            for at, word in enumerate(words):
                if word not in self.homes:
                    self.homes[word] = HomePart(home, at)
            return time
        first = self.residents[step.target.variable] + step.target.first
        if first == register:
            return earliest - 1
        self.content[first : first + len(words)] = words
        return self._emit(copy(self._slot(first, len(words)), source), earliest)

    def _fetch(self, words: Words, locked: set[int]) -> int:
        """Bring a word or a pair into registers, and give the first."""
        width = len(words)
        for register in range(A_REGISTERS - width, -1, -width):
            if tuple(self.content[register : register + width]) == words:
                return register
        resident = self._resident_register(words) if self.loads_in_place else None
        register = self._choose(words, "main", 0, locked, is_operand=True) if resident is None else resident
        low, high = self.homes.get(words[0]), self.homes.get(words[-1])
        if low and high and low.home is high.home and (low.first, high.first) == (0, 1):
            self._vacate(register, 2)
            self._load(low, register, words)
            return register
        missing = [at for at, word in enumerate(words) if self.content[register + at] != word]
        if len(missing) == 2:
            self._vacate(register, 2)
        for at in missing:
            word = words[at]
            self._vacate(register + at, 1)
            if word in self.content and (self.prefers_moves or word not in self.homes):
                self._emit(copy(self._slot(register + at, 1), self._slot(self.content.index(word), 1)), 0)
                self.content[register + at] = word
            else:
                self._load(self.homes[word], register + at, (word,))
        return register

    def _load(self, part: HomePart, register: int, words: Words) -> None:
        earliest = max((self.done[need] + 1 for need in part.home.needs), default=self.stored.get(part.home, 0))
        self._emit(part.home.load(self._slot(register, len(words)), part.first), earliest)
        self.content[register : register + len(words)] = words

    def _would_be_lost(self, register: int) -> bool:
        word = self.content[register]
        return word is not None and bool(self.uses[word]) and word not in self.homes and self.content.count(word) == 1

    def _vacate(self, first: int, width: int) -> None:
        for register in range(first, first + width):
            if self._would_be_lost(register):
                self._spill(register)
            self.content[register] = None

    def _spill(self, register: int) -> None:
        word = self.content[register]
        assert word is not None
        words = self.flow.pairs.get(word, (word,))
        even = register & ~1
        if tuple(self.content[even : even + 2]) == words and self._would_be_lost(register ^ 1):
            home = Home(VirtualRegister("s", 2).whole)
            register = even
            parts = dict(zip(words, (0, 1), strict=True))
        else:
            home = self.pair_homes.setdefault(words, Home(VirtualRegister("s", len(words)).whole))
            parts = {word: words.index(word)}
        assert isinstance(home.place, Slot)
        target = home.place.part(min(parts.values()), len(parts))
        self.stored[home] = max(
            self.stored.get(home, 0), self._emit(copy(target, self._slot(register, len(parts))), 0) + 1
        )
        self.homes |= {spilled: HomePart(home, at) for spilled, at in parts.items()}

    def _choose(self, words: Words, lane: str, earliest: int, locked: set[int], is_operand: bool = False) -> int:
        width = len(words)
        # A load gains nothing by coming before the arithmetic that is already placed.
        soon_enough = self.busy["aux"].bit_length() - 1 if lane == "main" else 0
        # The next pass can start early if its first words have registers that the last words of this one do not.
        last_use = self.uses[words[0]][0] if self.uses[words[0]] else self.position
        slope = -1 if last_use >= self.length - _STEPS_OVERLAPPED else 1 if self.position < _STEPS_OVERLAPPED else 0
        best = (math.inf, 0)
        for first in range(0, self.usable - width + 1, width):
            start = earliest
            cost = self.biases[first] + slope * self.turn_cost * first / A_REGISTERS
            eviction = 0.0
            for register, word in enumerate(words, first):
                held = self.content[register]
                if is_operand and held == word:
                    cost -= 1
                elif register in locked:
                    break
                else:
                    if self.free[register] > start:
                        start = self.free[register]
                    if held is not None and self.uses[held] and self.content.count(held) == 1:
                        eviction += self._eviction_cost(held, self.content[first : first + width])
                        if held not in self.homes:
                            start = max(start, _first_free(self.busy["main"], self.ready[register]))
            else:
                time = max(_first_free(self.busy[lane], start), soon_enough)
                cost += time + eviction + min(time - self.free[first], 5) * 0.05
                if width == 1 and cost < best[0]:
                    cost += self._misfit(words[0], first)
                if cost < best[0]:
                    best = cost, first
        return best[1]

    def _eviction_cost(self, word: int, evicted: Sequence[int | None]) -> float:
        cost = self.reload_cost + self.urgency_cost / (1 + self.uses[word][-1] - self.position)
        if word not in self.homes:
            cost += self.spill_cost
        return cost / 2 if self.flow.pairs.get(word) == tuple(evicted) else cost  # a pair is loaded again as one

    def _misfit(self, word: int, register: int) -> float:
        """A word should lie where its pair needs it, and a lone word should not spoil a free pair."""
        neighbour = self.content[register ^ 1]
        is_taken = neighbour is not None and bool(self.uses[neighbour])
        if pair := self.flow.pairs.get(word):
            if pair[register & 1] != word:
                return 2
            return 0 if neighbour == pair[~register & 1] else 1.5 if is_taken else 0.7
        if is_taken and neighbour in self.flow.pairs:
            return 1
        return 0 if is_taken or not self.flow.pairs else 0.4
