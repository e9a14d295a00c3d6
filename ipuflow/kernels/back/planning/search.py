"""Looking for the order, and the variables to keep in registers, with which a crowded block takes fewest bundles.

There are only eight floating-point registers, or four pairs. Choosing them first and pairing instructions afterwards
leaves many slots idle, so the two are done together here, many times over with small changes.
"""

import heapq
import math
import random
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ipuflow.kernels.back.liveness import Lives, find_lives
from ipuflow.kernels.back.machine import A_REGISTERS, Code, MachineOp, Slot, VirtualRegister, copy
from ipuflow.kernels.back.pipelining import pipeline, turned
from ipuflow.kernels.back.planning.dataflow import Dataflow, PlannedStep, UnplannableError, is_planned
from ipuflow.kernels.back.planning.placing import Recipe, RegisterPlacer
from ipuflow.kernels.back.spilling import spill

_CLOSING_ROLES = ("advance", "branch", "count_down", "repeat")
_LEAST_PAIR_OPERATIONS = 6  # in a block that is not a whole loop
_MOST_STEPS = 400
_MOST_RESIDENTS = 6
_MOST_TRIES = 120
_MOST_TRIES_IN_VAIN = 30


class _Plan(NamedTuple):
    score: tuple[int, int, int]  # its bundles, the instructions of its busier lane, and all its instructions
    recipe: Recipe
    ops: list[MachineOp]


def is_worth_planning(code: Code) -> bool:
    floats = [op for op in code.ops if op.lane == "aux" and op.role != "copy"]
    on_pairs = sum(any(slot.width == 2 for slot in op.writes) for op in floats)
    if code.is_rare or len(code.ops) > _MOST_STEPS:
        return False
    return len(floats) > 2 if code in code.successors else code.depth > 0 and on_pairs >= _LEAST_PAIR_OPERATIONS


def plan_registers(codes: Sequence[Code], effort: int) -> None:
    """`effort` is about how many steps may be placed in all. The blocks that run most get most of it."""
    lives = find_lives(codes)
    registers = VirtualRegister("a", A_REGISTERS, number=0)
    crowded = [code for code in codes if is_worth_planning(code)]
    work = sum(code.weight * len(code.ops) for code in crowded)
    victims = set[VirtualRegister]()
    residents: dict[Code, list[tuple[Slot, Slot, bool]]] = {}
    for code in crowded:
        body, closing = _parts(code, lives)
        try:
            flow = Dataflow(body, _outliving(code, lives))
            plan = _Search(code, flow, registers).best(int(min(effort * code.weight / work, code.runs, _MOST_TRIES)))
        except UnplannableError:
            continue
        code.ops = plan.ops + closing
        kept = plan.recipe.residents
        victims |= {variable for variable in (*flow.inputs, *flow.outputs) if variable.remake or variable not in kept}
        residents[code] = [
            (variable.whole, Slot(registers, first, variable.width), variable in flow.outputs)
            for variable, first in kept.items()
        ]
    for code, held in residents.items():
        for variable, register, is_changed in held:
            (preheader,) = (other for other in codes if code in other.successors and other is not code)
            preheader.ops.append(copy(register, variable))
            if is_changed:
                code.successors[1].ops.insert(0, copy(variable, register))
    spill(codes, victims)


def _outliving(code: Code, lives: Lives) -> set[tuple[VirtualRegister, int]]:
    end = lives.spans[code].stop - 1
    written = {slot.variable for op in code.ops for slot in op.writes if is_planned(slot)}
    return {
        (variable, at) for variable in written for at, mask in enumerate(lives.of[variable].alive) if mask >> end & 1
    }


def _parts(code: Code, lives: Lives) -> tuple[list[MachineOp], list[MachineOp]]:
    """The instructions to plan, and those that stay at the end, such as the loading of an inner loop's constants."""
    for_later = {variable for variable, _ in _outliving(code, lives) if variable.remake}

    def stays(op: MachineOp) -> bool:
        return op.role in _CLOSING_ROLES or not op.text or any(slot.variable in for_later for slot in op.writes)

    return [op for op in code.ops if not stays(op)], [op for op in code.ops if stays(op)]


class _Search:
    def __init__(self, code: Code, flow: Dataflow, registers: VirtualRegister) -> None:
        self.code = code
        self.flow = flow
        self.registers = registers
        self.random = random.Random(0)
        self.plans: dict[Hashable, _Plan] = {}
        self.fewest = math.inf  # of the bundles of any plan so far
        self.candidates: list[VirtualRegister] = []  # to be residents, from the one that would save most
        lanes = [step.op.lane for step in flow.steps if step.op]
        loads = {part.home for part in flow.homes.values() if isinstance(part.home.place, MachineOp)}
        # What does not fit beside two pairs of operands must be loaded in every pass.
        reloads = max(sum(variable.width for variable in flow.inputs) - A_REGISTERS // 2, 0) // 2
        self.least = max(lanes.count("aux"), lanes.count("main") + len(loads) + reloads)
        handed_on = (words for steps in flow.outputs.values() for step in steps for words in step.operands)
        self.carries_loads = any(words and words[0] in flow.homes for words in handed_on)
        is_counted_loop = code in code.successors and code.ops[-1].role in ("repeat", "count_down")
        if is_counted_loop:
            self.candidates = sorted(flow.inputs, key=lambda variable: -self._saving(variable))

    def _saving(self, variable: VirtualRegister) -> float:
        users = {user for word in self.flow.inputs[variable] for user in self.flow.users[word]}
        return (len(users) + (variable in self.flow.outputs)) / variable.width

    def _residents(self, variables: Sequence[VirtualRegister]) -> dict[VirtualRegister, int] | None:
        """They take the highest registers, and must leave room for the operands of any one instruction."""
        residents = {}
        first = A_REGISTERS
        for variable in sorted(variables, key=lambda variable: -variable.width):
            first -= variable.width
            residents[variable] = first
        return residents if first >= (4 if self.flow.pairs or self._makes_pairs() else 2) else None

    def _makes_pairs(self) -> bool:
        return any(len(step.result) > 1 for step in self.flow.steps)

    def _tried(self, recipe: Recipe) -> _Plan:
        """Many changes give a recipe that has been tried before."""
        key = (tuple(recipe.order), *recipe.residents.items(), recipe.seed, recipe.loads_in_place)
        if key not in self.plans:
            self.plans[key] = self._planned(recipe)
        return self.plans[key]

    def _planned(self, recipe: Recipe) -> _Plan:
        loop = self.code.repeat if self.code.repeat and self.code.repeat.is_overlapped else None
        times = RegisterPlacer(self.flow, recipe, self.registers, loop is not None).times
        ops = list(times)
        bundles = 1 + max(times.values(), default=0)
        main = sum(op.lane == "main" for op in ops)
        busiest = max(main, len(ops) - main)
        if loop and busiest < self.fewest:
            bundles = len(pipeline(ops, loop, self.fewest).body)
        elif loop and busiest == self.fewest:  # it can be no better, so a quicker look will do
            bundles = len(turned(ops, {op for op in ops if times[op] < bundles // 2}, loop))
        self.fewest = min(self.fewest, bundles)
        return _Plan((bundles, busiest, len(ops)), recipe, ops)

    def _first_plan(self) -> _Plan:
        """The better of two orders, with residents added while they help."""
        steps = self.flow.steps
        as_given = {step: position if step.op else 0 for position, step in enumerate(steps)}
        as_written = {step: step.op.rank if step.op else 0 for step in steps}
        orders = dict.fromkeys(tuple(_in_order(steps, priorities)) for priorities in (as_given, as_written))
        best = min((self._tried(Recipe(order, {}, 0)) for order in orders), key=lambda plan: plan.score)
        for variable in self.candidates[:_MOST_RESIDENTS]:
            if best.score[0] <= self.least:
                break
            if (residents := self._residents([*best.recipe.residents, variable])) is not None:
                best = min(best, self._tried(best.recipe._replace(residents=residents)), key=lambda plan: plan.score)
        if best.recipe.residents and self.carries_loads:
            best = min(best, self._tried(best.recipe._replace(loads_in_place=True)), key=lambda plan: plan.score)
        return best

    def best(self, tries: int) -> _Plan:
        best = self._first_plan()
        in_vain = 0
        for _ in range(tries):
            if best.score[0] <= self.least or in_vain > _MOST_TRIES_IN_VAIN:
                break
            plan = self._tried(self._changed(best.recipe))
            in_vain = 0 if plan.score < best.score else in_vain + 1
            best = plan if plan.score <= best.score else best
        return best

    def _changed(self, recipe: Recipe) -> Recipe:
        luck = self.random.random()
        if luck < 0.15 and self.candidates:
            flipped = self.random.sample(self.candidates, min(self.random.randint(1, 2), len(self.candidates)))
            kept = [variable for variable in self.candidates if (variable in recipe.residents) != (variable in flipped)]
            if (residents := self._residents(kept)) is not None:
                return recipe._replace(residents=residents)
        if luck < 0.2 and self.carries_loads:
            return recipe._replace(loads_in_place=not recipe.loads_in_place)
        if luck < 0.4:
            return recipe._replace(seed=self.random.getrandbits(30))
        # A step that moves takes along those that it needs, or that need it.
        priorities: dict[PlannedStep, float] = {step: position for position, step in enumerate(recipe.order)}
        moved = self.random.choice(recipe.order)
        priorities[moved] += self.random.choice((-1, 1)) * (1.5 + self.random.expovariate(0.3))
        for step in reversed(recipe.order):
            for need in step.needs:
                priorities[need] = min(priorities[need], priorities[step]) if step is moved else priorities[need]
        return recipe._replace(order=_in_order(recipe.order, priorities))


def _in_order(
    steps: Sequence[PlannedStep], priorities: dict[PlannedStep, int] | dict[PlannedStep, float]
) -> list[PlannedStep]:
    """Of the steps whose needs are met, the one with the lowest priority comes next."""
    waiting = {step: len(step.needs) for step in steps}
    followers: dict[PlannedStep, list[int]] = {step: [] for step in steps}
    for position, step in enumerate(steps):
        for need in step.needs:
            followers[need].append(position)
    ready = sorted((priorities[step], position) for position, step in enumerate(steps) if not step.needs)
    order = []
    while ready:
        step = steps[heapq.heappop(ready)[1]]
        order.append(step)
        for position in followers[step]:
            waiting[steps[position]] -= 1
            if not waiting[steps[position]]:
                heapq.heappush(ready, (priorities[steps[position]], position))
    if len(order) < len(steps):  # two variables swap their values
        raise UnplannableError
    return order
