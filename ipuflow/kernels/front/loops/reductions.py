"""Variables that a loop only adds to, or takes the extreme with, and which can therefore be kept lane by lane."""

import ast
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

from ipuflow.kernels.front import arithmetic
from ipuflow.kernels.front.builtins import across_lanes
from ipuflow.kernels.front.context import Mode, TraceContext, number
from ipuflow.kernels.front.loops.drafts import LoopDraft
from ipuflow.kernels.front.values import LaneValue, cast, typed
from ipuflow.kernels.front.variables import Carried, resolved
from ipuflow.kernels.tactics import Tactic
from ipuflow.kernels.types import F32, Type

# By name, the operation and the type.
Totals: TypeAlias = dict[str, tuple[str, Type]]

# A sum of halves is left alone: its lanes would be added up as singles.
_OPERATIONS = {"f32add": "add", "f32min": "min", "f32max": "max", "f16v2min": "min", "f16v2max": "max"}


def to_widen(statement: ast.For, draft: LoopDraft, is_shared: bool) -> tuple[Totals, frozenset[ast.stmt]]:
    """The totals that need not stop a loop from being widened, and any additions that must keep their order."""
    choices = draft.t.choices
    totals = _find(draft) if is_shared or choices.is_users else {}
    if is_shared or not choices.is_users:  # the order of a sum in a parallel loop is not defined
        return totals, frozenset()
    if totals and _have_no_order(draft, totals):
        gains = any(touch.stored for touch in draft.touches) or choices.tactics.uses(Tactic.WIDEN_SUMS)
        return totals if gains else {}, frozenset()
    additions = _sums_in_order(statement, draft)
    if not additions or not choices.tactics.uses(Tactic.WIDEN_SUMS):
        return {}, frozenset()
    return dict.fromkeys(additions, ("add", Type(F32))), frozenset(additions.values())


def _find(draft: LoopDraft) -> Totals:
    """Nothing, unless every variable that one pass hands to the next is such a total."""
    if not draft.carries_values or not draft.t.is_reachable:
        return {}
    uses = Counter(argument for block in draft.blocks for node in (*block.phis, *block.nodes) for argument in node.args)
    totals = {}
    for name, carried in draft.carried.items():
        if carried.phis:
            final = resolved(draft.t.names[name])
            phi = carried.phis[0]
            if not isinstance(final, LaneValue) or final.type != carried.shape or final.type.lanes > 1:
                return {}
            step = final.parts[0]
            if step.op not in _OPERATIONS or phi not in step.args or uses[phi] > 1 or uses[step]:
                return {}
            totals[name] = _OPERATIONS[step.op], final.type
    return totals


def _have_no_order(draft: LoopDraft, totals: Totals) -> bool:
    """Whether each total of a `range` is an extreme, or is added to by all the passes of a parallel loop around it."""

    def is_of_parallel_loop(variable: object) -> bool:
        while isinstance(variable, Carried):
            if variable.loop.index in draft.t.shared_indices:
                return draft.t.choices.mode is Mode.SHARED
            variable = variable.initial
        return False

    return all(op != "add" or is_of_parallel_loop(draft.carried[name]) for name, (op, _) in totals.items())


def _sums_in_order(statement: ast.For, draft: LoopDraft) -> dict[str, ast.stmt]:
    """By variable, the statements `total += term` or `-=`, if they are all that a loop does with what it hands on."""
    additions = {
        inner.target.id: inner
        for outer in statement.body
        for inner in ([*outer.body, *outer.orelse] if isinstance(outer, ast.If) else [outer])
        if isinstance(inner, ast.AugAssign) and isinstance(inner.op, ast.Add | ast.Sub)
        if isinstance(inner.target, ast.Name)
    }
    mentions = Counter(node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
    totals = {name: variable for name, variable in draft.carried.items() if variable.phis}
    are_all = all(name in additions and mentions[name] == 1 and totals[name].shape == Type(F32) for name in totals)
    # A `continue` would put the sums inside a branch that is not seen here.
    is_plain = not draft.has_loops and not any(isinstance(node, ast.Continue) for node in ast.walk(statement))
    return {name: additions[name] for name in totals} if are_all and is_plain else {}


@contextmanager
def in_lanes(c: TraceContext, totals: Totals, lanes: int) -> Iterator[None]:
    before = {name: cast(c.b, number(resolved(c.names[name])), type) for name, (_, type) in totals.items()}
    for name, (op, type) in totals.items():
        c.names[name] = cast(c.b, 0.0 if op == "add" else before[name], Type(type.kind, lanes))
    yield
    for name, (op, _) in totals.items():
        total = across_lanes(c, op, typed(c.b, number(resolved(c.names[name]))))
        c.names[name] = arithmetic.binary(c.b, op, before[name], total) if op == "add" else total
