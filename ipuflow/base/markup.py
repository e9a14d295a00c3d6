"""HTML in which text stays text, and the plain look of what a notebook shows."""

from collections.abc import Container, Iterable, Sequence

from markupsafe import Markup as Markup
from markupsafe import escape

from ipuflow.base.text import printable

RULE = "1px solid rgba(128,128,128,.3)"  # these suit a light page and a dark one
FAINT = "opacity:.65"
COLOURS = {"compute": "#4c7ff0", "exchange": "#f0943c", "host": "#3cb179", "loop": "#38b2c4", "other": "#9aa0b4"}


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. In an attribute's name, underscores become hyphens and a last one is dropped. None omits it."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{listed}>{joined(children)}</{name}>")


def joined(parts: Iterable[object]) -> Markup:
    return Markup().join(map(_escaped, parts))


def _escaped(part: object) -> Markup:
    return part if isinstance(part, Markup) else escape(printable(str(part)))


def panel(title: str, *children: object) -> Markup:
    heading = tag("div", title, style="font-weight:600;margin-bottom:6px")
    return tag("div", heading, *children, style="font:13px/1.5 system-ui,sans-serif;overflow-x:auto")


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], numeric: Container[int], most: int = 60) -> Markup:
    def line(cell: str, values: Sequence[object]) -> Markup:
        style = f"padding:2px 10px;border-bottom:{RULE};white-space:pre;text-align:"
        sides = ("right" if index in numeric else "left" for index in range(len(values)))
        return tag("tr", *(tag(cell, value, style=style + side) for value, side in zip(values, sides, strict=True)))

    lines = [line("th", headings), *(line("td", row) for row in rows[:most])]
    more = tag("div", f"and {len(rows) - most:,} more", style=FAINT) if len(rows) > most else ""
    return joined([tag("table", *lines, style="border-collapse:collapse;font-size:inherit;margin:6px 0"), more])


def bar(*parts: tuple[str, float]) -> Markup:
    """Kinds of step, each with its share of the whole width."""
    style = "display:inline-block;height:9px;background:{};width:{:.1f}px"
    return joined(tag("span", title=kind, style=style.format(COLOURS[kind], 160 * share)) for kind, share in parts)


def folded(title: str, content: Markup, is_open: bool = False) -> Markup:
    return tag("details", tag("summary", title, style="cursor:pointer"), content, open="" if is_open else None)
