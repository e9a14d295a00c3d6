"""The report's tables, as HTML."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ipuflow.base.markup import Markup, tag

_CUT_AT_START = ("source", "scope")  # since these end with what tells them apart


class Column(NamedTuple):
    field: str
    heading: str
    meaning: str
    show: Callable[[Any], object] = "{:,}".format
    is_wide: bool = False  # a narrow window leaves it out
    is_text: bool = False
    is_signed: bool = False  # it is a change, and less is better

    @property
    def classes(self) -> str:
        return ("text" if self.is_text else "number") + (" wide" if self.is_wide else "")

    def text(self, row: Mapping[str, Any]) -> object:
        value = row[self.field]
        if self.is_text:
            return value
        return self.show(value) if value and not math.isnan(value) else "\N{EN DASH}"


def headings(columns: Sequence[Column]) -> Markup:
    cells = (
        tag("th", tag("button", column.heading, title=column.meaning), class_=column.classes, data_field=column.field)
        for column in columns
    )
    return tag("thead", tag("tr", *cells))


def table(columns: Sequence[Column], rows: Sequence[Mapping[str, Any]]) -> Markup:
    body = tag("tbody", *(tag("tr", *(_cell(column, row) for column in columns)) for row in rows))
    return tag("div", tag("table", headings(columns), body, class_="sortable"), class_="scroll")


def section(name: str, heading: str, note: str, *content: Markup) -> Markup:
    top = tag("div", tag("h2", heading), tag("span", note, class_="note"), class_="heading")
    return tag("section", top, *content, id=name, class_="card")


def figure(label: str, value: str, note: str, is_failing: bool = False) -> Markup:
    """One of the large numbers at the top of a page."""
    classes = "card failing" if is_failing else "card"
    return tag("div", tag("dt", label), tag("dd", value), tag("dd", note, class_="note"), class_=classes)


def _cell(column: Column, row: Mapping[str, Any]) -> Markup:
    value = row[column.field]
    if column.field in _CUT_AT_START:
        return tag("td", tag("bdi", value), class_=f"source {column.classes}", title=value)
    if column.is_text:
        return tag("td", value, class_=column.classes, title=value)
    verdict = (" worse" if value > 0 else " better") if column.is_signed and abs(value) > 0 else ""
    return tag("td", column.text(row), class_=column.classes + verdict, data_value=value)
