"""Doing two passes of a loop in one, in their order, where it cannot be widened."""

import ast

from ipuflow.kernels.front.analysis import dependence
from ipuflow.kernels.front.loops.drafts import LoopDraft

_LEAST_PASSES = 8
_MOST_OPERATIONS = 120
_FIRST = "first of two passes"  # no user's variable has such a name


def may_gain(statement: ast.For, draft: LoopDraft, expected_passes: float) -> bool:
    """A loop with branches pays for each pass, and the passes of a stencil load the same elements."""
    t = draft.t
    if not t.choices.is_users or t.in_library or statement in t.choices.plain_loops:
        return False
    size = sum(len(block.nodes) for block in draft.blocks)
    if draft.has_loops or draft.has_obstacles or draft.loop.leaves_early or size > _MOST_OPERATIONS:
        return False
    if expected_passes < _LEAST_PASSES or any(touch.splits_a_word for touch in draft.touches):
        return False
    loads = {touch.place.address for touch in draft.touches if not touch.stored}
    steps = ((address, dependence.motion(draft.loop, address).stride.constant) for address in loads)
    return len(draft.blocks) > 1 or any(step and address.moved(step) in loads for address, step in steps)


def doubled(statement: ast.For, step: int) -> ast.For:
    """`for first in ...: for variable in (first, first + step): body`."""
    first = ast.Name(_FIRST, ast.Load())
    both = ast.Tuple([first, ast.BinOp(first, ast.Add(), ast.Constant(step))], ast.Load())
    inner = ast.For(statement.target, both, statement.body, [])
    outer = ast.For(ast.Name(_FIRST, ast.Store()), statement.iter, [inner], [])
    return ast.fix_missing_locations(ast.copy_location(outer, statement))
