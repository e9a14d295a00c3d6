"""Finding a loop's counter, and the stacks of which each pass reads and writes only its own row.

A language model's cache of keys and values is such a stack. When the loop is cut, the stack is cut with it.
"""

from typing import NamedTuple

from ipuflow.ir.loops import counted_passes
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.control import ASSIGN, READ
from ipuflow.ir.primitives.indexing import DYNAMIC_SLICE, DYNAMIC_UPDATE


class Stacks(NamedTuple):
    """Of one loop."""

    counters: set[int]  # the variables that hold the number of the pass
    carried: set[int]  # the variables that are stacks
    invariant: set[int]  # the values from outside the loop that are stacks
    accesses: set[int]  # the dynamic slices and updates of all those


def stacks_of(computation: Computation, loop: int) -> Stacks:
    nodes = computation.nodes
    consumers = computation.consumers
    count = nodes[loop].options.count
    body = computation.children[loop]
    counts = {index for index in body if counted_passes(computation, index)}
    stacks = Stacks({nodes[index].inputs[0] for index in counts}, set(), set(), set())

    def is_access(index: int, stack: int) -> bool:
        """Whether a node reads or writes just the row of this pass."""
        node = nodes[index]
        if node.primitive not in (DYNAMIC_SLICE, DYNAMIC_UPDATE) or node.region != loop or node.options.axis != 0:
            return False
        row = node if node.primitive is DYNAMIC_SLICE else nodes[node.inputs[1]]
        is_own_row = node.inputs[-1] in counts and row.shape[0] == 1
        return is_own_row and node.inputs[0] == stack and nodes[stack].shape[0] == count

    def accesses_from(version: int, variable: int) -> set[int] | None:
        """All that follow from one version of a carried stack, or None if anything else reads one."""
        found: set[int] = set()
        for reader in consumers[version]:
            if nodes[reader].primitive is ASSIGN and nodes[reader].inputs[0] == variable:
                continue
            if not is_access(reader, version):
                return None
            later = accesses_from(reader, variable) if nodes[reader].primitive is DYNAMIC_UPDATE else set()
            if later is None:
                return None
            found |= {reader, *later}
        return found

    for index in body:
        node = nodes[index]
        if node.primitive is DYNAMIC_SLICE and node.inputs[0] < loop and is_access(index, node.inputs[0]):
            stacks.invariant.add(node.inputs[0])
            stacks.accesses.add(index)
        elif node.primitive is ASSIGN:
            variable, value = node.inputs
            read, *others = (use for use in consumers[variable] if nodes[use].region != nodes[loop].region)
            if others == [index] and nodes[read].primitive is READ and nodes[variable].inputs:
                accesses = accesses_from(read, variable)
                if accesses and (value == read or (value in accesses and nodes[value].primitive is DYNAMIC_UPDATE)):
                    stacks.carried.add(variable)
                    stacks.accesses.update(accesses)
    return stacks
