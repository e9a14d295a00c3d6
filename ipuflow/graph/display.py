"""What a notebook shows of a graph: a diagram of its operations, and its text."""

from collections import defaultdict
from itertools import groupby

from ipuflow.base import markup
from ipuflow.base.diagram import Box, diagram
from ipuflow.ir.nodes import ROOT, Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import CALL, ENTRY, READ, RESULT, RETURN

_MOST_BOXES = 80
_MOST_LINES = 400


def graph_html(computation: Computation) -> str:
    nodes = computation.nodes
    shown = (index for index in range(len(nodes)) if _is_shown(computation, index))
    operations = groupby(shown, lambda index: (nodes[index].operation, nodes[index].region))
    groups = [list(members) for _, members in operations]
    is_drawn = 0 < len(groups) <= _MOST_BOXES
    boxes = map(_box, [computation] * len(groups), groups, _reads(computation, groups))

    lines = str(computation).splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES:,} more"]
    return markup.panel(
        f"Graph of {len(nodes):,} nodes",
        diagram(list(boxes)) if is_drawn else "",
        markup.folded("Listing", markup.tag("pre", "\n".join(lines)), is_open=not is_drawn),
    )


def _is_shown(computation: Computation, index: int) -> bool:
    """Regions, and the nodes that only carry values in and out of them, are not."""
    node = computation.nodes[index]
    if node.primitive is RESULT:
        return computation.nodes[node.inputs[0]].primitive is not CALL
    return not node.has(Trait.REGION | Trait.CARRIER)


def _reads(computation: Computation, groups: list[list[int]]) -> list[set[int]]:
    """The groups that each one reads, directly or through nodes that are not shown."""
    group_of = {index: group for group, members in enumerate(groups) for index in members}
    origins: list[set[int]] = []  # by node, the groups that its value comes from
    assigned: dict[int, set[int]] = defaultdict(set)  # likewise for what is assigned to a variable
    reads: list[set[int]] = [set() for _ in groups]
    for index, node in enumerate(computation.nodes):
        found = {group for source in node.inputs for group in origins[source]}
        if node.primitive is READ:
            found = assigned[node.inputs[0]] or found
        if index in group_of:
            reads[group_of[index]] |= found - {group_of[index]}
            found = {group_of[index]}
        elif node.has(Trait.ASSIGNMENT):
            assigned[node.inputs[0]] |= origins[node.inputs[1]]
        elif node.primitive is RETURN:
            origins[node.region] = found
        origins.append(found)
    return reads


def _box(computation: Computation, members: list[int], reads: set[int]) -> Box:
    nodes = computation.nodes
    node = nodes[members[-1]]
    region = None if node.region == ROOT else nodes[node.region]
    if node.name:
        title, colour = str(node), "host"
    elif region and region.primitive is not ENTRY:
        title, colour = f"{node.operation} in {region.op}", "loop"
    else:
        title, colour = node.operation, "compute"
    types = [str(nodes[index].type) for index in members if nodes[index].dtype]
    tooltip = f"{title}, in {region}" if region else title
    return Box(title, types[-1] if types else "", markup.COLOURS[colour], reads, tooltip)
