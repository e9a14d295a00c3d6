"""Whether the six workers' values of a variable can be combined into what one worker would have had.

That needs a parallel loop to do no more with the variable than add to it, or keep the best of its values, and
`all_sum`, `all_max` or `all_min` to finish the same operation.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.analysis.sharing import deciding_tests
from ipuflow.kernels.front.context import Combination, PartialValue, TraceContext
from ipuflow.kernels.ir import SsaNode

REARRANGEMENTS = ("phi", "copy", "lane", "pack", "to_a", "atom", "f16tof32", "f16v2tof32", "f32fromi32")
SUMS = ("add", "sub", "sum")  # how their mnemonics end
_SELECTIONS = ("select", "and", "andc", "or", "and64", "andc64", "or64", "sort4x16lo", "sort4x16hi")
_CONVERSIONS = ("f32tof16", "f32v2tof16", "f32fromui32", "f32int", "f32toi32", "f32toui32")
_ANY = frozenset({"add", "min", "max"})
_NAMES = {"add": "all_sum", "max": "all_max", "min": "all_min"}


def finishing_operations(
    c: TraceContext, variables: Mapping[str, tuple[Sequence[SsaNode], Sequence[SsaNode]]]
) -> dict[str, frozenset[str]]:
    """`variables` has what each one is as a pass starts and ends. Gives those of add, min and max that suit it."""
    owners = {phi: name for name, (phis, _) in variables.items() for phi in phis}
    inputs = {name: _inputs(c, finals, owners, with_tests=True) for name, (_, finals) in variables.items()}
    uses = {name: {owners[node] for node in nodes if node in owners} for name, nodes in inputs.items()}
    found = {}
    for name, (phis, finals) in variables.items():
        # Variables that all use one another, as in a compensated sum, are one total.
        is_alone = name in uses[name] and all(name in uses[other] for other in uses[name])
        if is_alone and not any(node in c.partials for node in inputs[name]):
            values = _inputs(c, finals, owners, with_tests=False)
            found[name] = _operations_for(_dependants(values, phis), _dependants(inputs[name], phis))
    return found


def _inputs(c: TraceContext, nodes: Iterable[SsaNode], ends: Collection[SsaNode], with_tests: bool) -> set[SsaNode]:
    """All that some nodes are made from, as far back as `ends`. Without tests, comparisons are left out."""
    pending = list(nodes)
    seen = set(pending)
    while pending:
        node = pending.pop()
        tests = deciding_tests(c, node) if with_tests and node.op == "phi" else ()
        arguments = (argument for argument in (*node.args, *tests) if with_tests or "cmp" not in argument.op)
        fresh = set() if node in ends else set(arguments) - seen
        pending += fresh
        seen |= fresh
    return seen


def _dependants(nodes: Collection[SsaNode], starts: Iterable[SsaNode]) -> set[SsaNode]:
    found = set(starts)
    while more := {node for node in nodes if node not in found and not found.isdisjoint(node.args)}:
        found |= more
    return found


def _operations_for(steps: set[SsaNode], with_tests: set[SsaNode]) -> frozenset[str]:
    """`steps` lead from a variable's old value to its new one."""
    arithmetic = {node.op for node in steps if node.op not in (*REARRANGEMENTS, *_SELECTIONS, *_CONVERSIONS)}
    is_tested = any("cmp" in node.op for node in with_tests)
    if not arithmetic:
        return _ANY - {"add"} if is_tested else _ANY
    if all(op.endswith(SUMS) for op in arithmetic):
        return frozenset() if is_tested else frozenset({"add"})
    return frozenset(extreme for extreme in ("min", "max") if all(op.endswith(extreme) for op in arithmetic))


def check(c: TraceContext, combination: Combination, partial: Mapping[SsaNode, PartialValue]) -> None:
    """Follow a value that is combined back to the variables that parallel loops left it in."""
    pending = [(part, True) for part in combination.value.parts if part in partial]
    seen = set(pending)
    while pending:
        node, is_unchanged = pending.pop()
        parts = [argument for argument in node.args if argument in partial]
        if origin := c.partials.get(node):
            is_extreme = combination.op != "add" and not origin.operations.isdisjoint(("min", "max"))
            if combination.op not in origin.operations and (is_unchanged or not is_extreme):
                raise _not_combinable(combination, origin)
            parts = [start for start in origin.start if start in partial]
        elif combination.op == "add" and not _is_linear(node, parts):
            raise _not_combinable(combination, partial[node])
        elif "cmp" in node.op:  # as in all_max(count > 0)
            continue
        fresh = {(part, is_unchanged and node.op in REARRANGEMENTS) for part in parts} - seen
        pending += sorted(fresh, key=lambda item: item[0].number)
        seen |= fresh


def _is_linear(node: SsaNode, parts: Sequence[SsaNode]) -> bool:
    if node.op.endswith(("mul", "div", "shl")):
        return len(parts) == 1 and (node.op.endswith("mul") or parts[0] is node.args[0])
    return node.op in (*REARRANGEMENTS, *_SELECTIONS, *_CONVERSIONS, "load") or node.op.endswith(SUMS)


def _not_combinable(combination: Combination, origin: PartialValue) -> MistakeError:
    name = _NAMES[combination.op]
    suited = " or ".join(_NAMES[op] for op in sorted(origin.operations))
    fix = f"combine it by {suited} before anything else is done with it, or " if suited else ""
    message = (
        f"each of the six workers has its own {origin.what}, made by its own passes of a parallel loop, and {name} of "
        f"this is not what one worker would get; {fix}loop over a range"
    )
    return MistakeError(message, combination.line, ("it is made", origin.line))
