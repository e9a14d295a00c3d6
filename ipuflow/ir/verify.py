"""What a legal computation is. Each node is checked against its primitive's record."""

from ipuflow.base.errors import Error
from ipuflow.ir.errors import GraphError
from ipuflow.ir.nodes import ROOT, Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives import PRIMITIVES
from ipuflow.ir.primitives.control import ASSIGN_ROW, CALL, ENTRY, ITERATED, READ, REPEAT, RETURN, ROW, TEST, WHILE
from ipuflow.ir.primitives.host import INPUT, OUTPUT

# The kind of region that must be the one directly around a node.
_HOMES = {INPUT: ENTRY, OUTPUT: ENTRY, TEST: WHILE, RETURN: CALL, ITERATED: REPEAT, ROW: REPEAT, ASSIGN_ROW: REPEAT}


class VerificationError(Error):
    """A computation is malformed."""


def verify(computation: Computation) -> None:
    open_regions = [ROOT]
    for index, node in enumerate(computation.nodes):
        try:
            _verify_position(computation, index, open_regions)
            _verify_type(computation, node)
            _verify_control(computation, index)
        except VerificationError as problem:
            raise VerificationError(f"node %{index}, {node.op}, is malformed: {problem}") from None
        del open_regions[open_regions.index(node.region) + 1 :]
        if node.has(Trait.REGION):
            open_regions.append(index)


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise VerificationError(problem)


def _verify_position(computation: Computation, index: int, open_regions: list[int]) -> None:
    node = computation.nodes[index]
    _require(node.op in PRIMITIVES, "there is no such primitive")
    _require(node.region in open_regions, "it does not follow its region")
    visible = open_regions[: open_regions.index(node.region) + 1]
    for source in node.inputs:
        _require(0 <= source < index, "it reads a node that does not come before it")
        _require(computation.nodes[source].region in visible, "it reads a node of another region")


def _verify_type(computation: Computation, node: Node) -> None:
    primitive = node.primitive
    _require(type(node.options) is primitive.options, f"its options are no {primitive.options.__name__}")
    try:
        inferred = primitive.infer(node.options, *(computation.nodes[source].type for source in node.inputs))
    except GraphError as error:
        raise VerificationError(str(error).partition(": ")[2]) from None
    except (AttributeError, IndexError, TypeError, ValueError):
        raise VerificationError("it does not take these inputs") from None
    _require(inferred == node.type, f"its type is {node.type}, where {inferred} follows from its inputs")


def _verify_control(computation: Computation, index: int) -> None:
    nodes = computation.nodes
    node = nodes[index]
    region = None if node.region == ROOT else nodes[node.region]
    if node.primitive is ENTRY or node.has(Trait.RESIDENT):
        _require(region is None, "it lies inside a region")
    if node.primitive in _HOMES:
        home = _HOMES[node.primitive]
        _require(region and region.primitive is home, f"its region is no {home.name}")
    if node.primitive is READ or node.has(Trait.ASSIGNMENT):
        _require(nodes[node.inputs[0]].has(Trait.STORAGE), "its first input is no variable")
    if node.primitive in (WHILE, CALL):
        ends = [child for child in computation.children[index] if nodes[child].has(Trait.TERMINATOR)]
        _require(len(ends) == 1, "it needs exactly one test or return")
    if region and node.primitive is RETURN:
        _require(tuple(nodes[source].type for source in node.inputs) == region.type, "its call has other results")
    if region and node.primitive is ITERATED:
        _require(len(node.inputs) >= region.options.count, "it has fewer inputs than its loop has passes")
    if region and node.primitive in (ROW, ASSIGN_ROW):
        _require(nodes[node.inputs[0]].shape[0] >= region.options.count, "it has fewer rows than its loop has passes")
