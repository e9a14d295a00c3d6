"""Running an `if`: as a branch, or by computing both arms and picking the results."""

import ast
from functools import partial

from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front import arithmetic, lanes, operators, speculation
from ipuflow.kernels.front.context import number
from ipuflow.kernels.front.statements import Interpreter, plain_assignment
from ipuflow.kernels.front.values import LaneValue, typed
from ipuflow.kernels.front.variables import not_always_set, resolved
from ipuflow.kernels.tactics import Tactic

_MOST_BLENDED = 4  # assignments in a branch that is replaced by `where`
_MOST_MASKED = 40  # and in one that lanes compute together if any of them takes it


class BranchTracer(Interpreter):
    def run_if(self, statement: ast.If) -> None:
        condition = self.evaluate(statement.test)
        if (decided := self.decided(condition)) is not None:
            self.run(statement.body if decided else statement.orelse)
            return
        test = typed(self.b, number(condition))
        if self._blend(test, statement, _MOST_BLENDED):
            return
        arms = partial(self.run, statement.body), partial(self.run, statement.orelse)

        def branch_on(one_test: object) -> None:
            word = self.test_of(one_test)
            self.branch(word, *arms, chance=lanes.chance_of(word))

        is_of_passes = test.type.lanes > 1 and self.lanes > 1 and self.choices.is_users
        tactics = self.choices.tactics
        if is_of_passes and any(map(self._is_sum_in_order, ast.walk(statement))):
            self._mask(test, statement)  # the only way that keeps the order of the sum
        elif not (is_of_passes and tactics.uses(Tactic.WIDEN_MORE)):
            branch_on(condition)
        elif self._only_assigns(statement, _MOST_MASKED) and tactics.uses(Tactic.MASK_BRANCHES):
            self._mask(test, statement)
        else:
            lanes.by_agreement(self, test, *arms, partial(lanes.lane_by_lane, self, statement, test, branch_on))

    def _is_sum_in_order(self, node: ast.AST) -> bool:
        return isinstance(node, ast.AugAssign) and node in self.specialised

    def _mask(self, test: LaneValue, statement: ast.If) -> None:
        """If any lane takes the branch, all compute it, and each keeps the results only if it does."""

        def blend() -> None:
            if not self._blend(test, statement, _MOST_MASKED, has_temporaries=True):
                raise MistakeError("the lanes cannot compute both arms of this branch")

        lanes.if_any(self, test, blend, partial(self.run, statement.orelse))

    def _only_assigns(self, statement: ast.If, most: int) -> bool:
        """Whether its arms do no more than assign so many variables, in ways that are harmless when not needed."""
        assignments = [plain_assignment(inner) for inner in (*statement.body, *statement.orelse)]
        sources = [assignment[1] for assignment in assignments if assignment]
        if self.in_library or len(sources) < len(assignments) or len(sources) > most:
            return False
        assigned = {assignment[0] for assignment in assignments if assignment}
        # A load is harmless because the test made it, which holds only while its index means the same.
        indices = (part for node in sources for part in ast.walk(node) if isinstance(part, ast.Subscript))
        if any(isinstance(part, ast.Name) and part.id in assigned for index in indices for part in ast.walk(index)):
            return False
        return self.are_harmless(sources, [statement.test])

    def _blend(self, condition: LaneValue, statement: ast.If, most: int, has_temporaries: bool = False) -> bool:
        """Do both arms and pick the results. This keeps branches out of loops."""
        if not self._only_assigns(statement, most):
            return False
        arms = {True: statement.body, False: statement.orelse}
        assignments = [(holds, inner, plain_assignment(inner)) for holds, arm in arms.items() for inner in arm]
        # A sum whose lanes are added in order masks its own terms.
        summed = {found[0]: holds for holds, inner, found in assignments if found and self._is_sum_in_order(inner)}
        assigned = dict.fromkeys(found[0] for _, _, found in assignments if found and found[0] not in summed)
        before = self.names
        nodes_made = self.b.nodes_made
        after = {}
        for holds, arm in arms.items():
            self.names = dict(before)
            with lanes.taken_by(self, condition if summed else None, holds):
                speculation.arm(self, condition, holds, partial(self.run, arm))
            after[holds] = {name: resolved(self.names.get(name)) for name in (*assigned, *summed)}
        self.names = before
        kept = [name for name in assigned if operators.can_blend(after[True][name], after[False][name])]
        if not self.is_harmless_since(nodes_made) or (len(kept) < len(assigned) and not has_temporaries):
            if self.choices.is_users:  # or the branch would use what has been computed here, taken or not
                self.b.forget_since(nodes_made, lambda node: node.block is not None)
            return False
        self.names |= {name: not_always_set(name) for name in assigned}
        self.names |= {name: after[holds][name] for name, holds in summed.items()}
        for name in kept:
            self.names[name] = arithmetic.where(
                self.b, condition, number(after[True][name]), number(after[False][name])
            )
        return True
