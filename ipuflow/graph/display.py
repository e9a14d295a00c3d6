"""What a notebook shows of a graph: a diagram of its operations, and its listing."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from ipuflow.base import markup
from ipuflow.base.markup import Markup, tag
from ipuflow.graph.listing import listing
from ipuflow.graph.nodes import REGIONS, Computation

_MOST_BOXES, _MOST_LINES = 80, 400
_WIDTH, _HEIGHT, _ACROSS, _DOWN = 170, 38, 190, 62
_MOST_LETTERS = 26


def graph_html(computation: Computation) -> str:
    nodes = computation.nodes
    shown = (index for index in range(len(nodes)) if not _is_plumbing(computation, index))
    calls = groupby(shown, lambda index: (nodes[index].operation or index, nodes[index].scope))
    boxes = [list(members) for _, members in calls]
    lines = listing(computation).splitlines()
    text = "\n".join([*lines[:_MOST_LINES], *[f"and {len(lines) - _MOST_LINES:,} more"] * (len(lines) > _MOST_LINES)])
    is_drawn = 0 < len(boxes) <= _MOST_BOXES
    return markup.panel(
        f"Graph of {len(nodes):,} nodes",
        _diagram(computation, boxes) if is_drawn else "",
        markup.folded("Listing", tag("pre", text), is_open=not is_drawn),
    )


def _is_plumbing(computation: Computation, index: int) -> bool:
    """Whether a node only carries values into or out of a loop or a branch."""
    node = computation.nodes[index]
    if node.op == "assign":
        return computation.nodes[node.inputs[0]].op == "variable"
    return node.op in (*REGIONS, "variable", "read", "test", "iterated")


def _reads(computation: Computation, boxes: list[list[int]]) -> list[set[int]]:
    """The boxes that each one reads, through any plumbing."""
    box_of = {index: box for box, members in enumerate(boxes) for index in members}
    origins: list[set[int]] = []
    assigned: dict[int, set[int]] = defaultdict(set)
    reads: list[set[int]] = [set() for _ in boxes]
    for index, node in enumerate(computation.nodes):
        found = {box for each in node.inputs for box in (node.op == "read" and assigned[each]) or origins[each]}
        if index in box_of:
            reads[box_of[index]] |= found - {box_of[index]}
        elif node.op == "assign":
            assigned[node.inputs[0]] |= origins[node.inputs[1]]
        origins.append({box_of[index]} if index in box_of else found)
    return reads


def _diagram(computation: Computation, boxes: list[list[int]]) -> Markup:
    """Each box lies below those that it reads. One that reads nothing lies just above its first reader."""
    reads = _reads(computation, boxes)
    depths: list[int] = []
    for sources in reads:
        depths.append(1 + max((depths[each] for each in sources), default=-1))
    rows = defaultdict(list)
    for box in sorted(range(len(boxes)), key=lambda box: not reads[box]):
        readers = [depths[other] for other, sources in enumerate(reads) if box in sources]
        rows[depths[box] if reads[box] else min(readers, default=1) - 1].append(box)
    places = {box: (1 + _ACROSS * x, 1 + _DOWN * y) for y, row in rows.items() for x, box in enumerate(row)}

    def arrows() -> Iterator[Markup]:
        for box, sources in enumerate(reads):
            for source in sources:
                (x0, y0), (x1, y1) = places[source], places[box]
                if y1 - y0 > _DOWN and x0 == x1:  # it goes round the boxes between
                    path = f"M{x0 + _WIDTH} {y0 + _HEIGHT / 2}c22 0 22 {y1 - y0} 0 {y1 - y0}"
                else:
                    x0, y0, x1 = x0 + _WIDTH // 2, y0 + _HEIGHT, x1 + _WIDTH // 2
                    path = f"M{x0} {y0}C{x0} {y0 + 18} {x1} {y1 - 18} {x1} {y1}"
                yield tag("path", d=path, fill="none", stroke=markup.COLOURS["other"], stroke_width=1.3)

    drawn = (_box(computation, members, *places[box]) for box, members in enumerate(boxes))
    width, height = _ACROSS * max(map(len, rows.values())), _DOWN * max(rows) + _HEIGHT + 2
    return tag("svg", *arrows(), *drawn, width=width, height=height, role="img", style="font:12px system-ui,sans-serif")


def _box(computation: Computation, members: list[int], x: int, y: int) -> Markup:
    def label(text: str, down: int, **style: object) -> Markup:
        short = text if len(text) <= _MOST_LETTERS else f"{text[: _MOST_LETTERS - 1]}\N{HORIZONTAL ELLIPSIS}"
        return tag("text", short, x=x + _WIDTH // 2, y=y + down, text_anchor="middle", fill="currentColor", **style)

    node = computation.nodes[members[-1]]
    typed = next((each for each in (computation.nodes[i] for i in reversed(members)) if each.dtype), None)
    region = computation.nodes[node.scope] if node.scope >= 0 else None
    is_named, is_looped = "name" in node.options, region is not None and region.op != "entry"
    colour = markup.COLOURS["host" if is_named else "loop" if is_looped else "compute"]
    name = str(node) if is_named else node.operation or node.op
    within = f" in {region.op}" if region and is_looped and not is_named else ""
    return tag(
        "g",
        tag("title", name + (f", in {region.operation or region}" if region else "")),
        tag("rect", x=x, y=y, width=_WIDTH, height=_HEIGHT, rx=7, fill=colour, fill_opacity=0.14, stroke=colour),
        label(name + within, 16, font_weight=600),
        label(f"{typed.dtype}{list(typed.shape)}" if typed else "", 31, opacity=0.7),
    )
