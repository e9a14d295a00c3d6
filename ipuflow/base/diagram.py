"""A directed graph drawn as SVG: boxes in rows, each beneath those that it reads."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from ipuflow.base.markup import COLOURS, tag

_WIDTH = 170
_HEIGHT = 38
_COLUMN_PITCH = 190
_ROW_PITCH = 62
_MOST_LETTERS = 26


@dataclass(frozen=True)
class Box:
    title: str
    subtitle: str
    colour: str
    reads: Collection[int]  # positions in the list of boxes
    tooltip: str = ""


def diagram(boxes: Sequence[Box]) -> Markup:
    """An SVG element, which may stand in a page or be a file by itself. List each box after those that it reads."""
    rows = _rows(boxes)
    corners = {
        index: (1 + _COLUMN_PITCH * column, 1 + _ROW_PITCH * row)
        for row, members in rows.items()
        for column, index in enumerate(members)
    }
    edges = [_edge(corners[source], corners[index]) for index, box in enumerate(boxes) for source in sorted(box.reads)]
    return tag(
        "svg",
        *edges,
        *(_shape(box, *corners[index]) for index, box in enumerate(boxes)),
        xmlns="http://www.w3.org/2000/svg",
        width=_COLUMN_PITCH * max(map(len, rows.values()), default=1),
        height=_ROW_PITCH * max(rows, default=0) + _HEIGHT + 2,
        role="img",
        style="font:12px system-ui,sans-serif",
    )


def _rows(boxes: Sequence[Box]) -> dict[int, list[int]]:
    """The boxes of each row. One that reads nothing goes at the right, just above its first reader."""
    depths: list[int] = []
    for index, box in enumerate(boxes):
        depths.append(1 + max((depths[source] for source in box.reads if source < index), default=-1))
    rows = defaultdict(list)
    for index, box in enumerate(boxes):
        if box.reads:
            rows[depths[index]].append(index)
    for index, box in enumerate(boxes):
        if not box.reads:
            readers = [depth for depth, reader in zip(depths, boxes, strict=True) if index in reader.reads]
            rows[max(min(readers, default=0) - 1, 0)].append(index)
    return rows


def _edge(source: tuple[int, int], reader: tuple[int, int]) -> Markup:
    """The line between two boxes, given their top left corners."""
    x0, y0 = source
    x1, y1 = reader
    if x0 == x1 and y1 - y0 > _ROW_PITCH:  # it goes round the boxes between
        path = f"M{x0 + _WIDTH} {y0 + _HEIGHT // 2}c22 0 22 {y1 - y0} 0 {y1 - y0}"
    else:
        start = x0 + _WIDTH // 2
        end = x1 + _WIDTH // 2
        bottom = y0 + _HEIGHT
        path = f"M{start} {bottom}C{start} {bottom + 18} {end} {y1 - 18} {end} {y1}"
    return tag("path", d=path, fill="none", stroke=COLOURS["other"], stroke_width=1.3)


def _shape(box: Box, x: int, y: int) -> Markup:
    def label(text: str, baseline: int, **style: object) -> Markup:
        if len(text) > _MOST_LETTERS:
            text = f"{text[: _MOST_LETTERS - 1]}\N{HORIZONTAL ELLIPSIS}"
        return tag("text", text, x=x + _WIDTH // 2, y=y + baseline, text_anchor="middle", fill="currentColor", **style)

    return tag(
        "g",
        tag("title", box.tooltip or box.title),
        tag(
            "rect", x=x, y=y, width=_WIDTH, height=_HEIGHT, rx=7, fill=box.colour, fill_opacity=0.14, stroke=box.colour
        ),
        label(box.title, 16, font_weight=600),
        label(box.subtitle, 31, opacity=0.7),
    )
