"""What an importer cannot take. Refusals are collected, so that one error lists them all."""

from collections import defaultdict

from ipuflow.base.errors import Error
from ipuflow.ir.errors import GraphError

_PLACES_LISTED = 24  # for each operator and reason


class ModelError(Error):
    """A model cannot be imported."""


class UnsupportedError(Exception):
    """One node cannot be imported. The text says why."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def reason_of(error: UnsupportedError | GraphError) -> str:
    """Its text, without the line of Python that a GraphError begins with."""
    return str(error).partition(": ")[2] if isinstance(error, GraphError) else str(error)


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0][:200]


class Refusals:
    def __init__(self) -> None:
        self._places: dict[tuple[str, str], list[str]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, operator: str, reason: str, place: str) -> None:
        self._places[operator, reason].append(place)

    def raise_any(self, heading: str, fix: str) -> None:
        if not self:
            return
        lines = [heading]
        for (operator, reason), repeated in sorted(self._places.items()):
            places = list(dict.fromkeys(repeated))
            listed = ", ".join(places[:_PLACES_LISTED])
            if len(places) > _PLACES_LISTED:
                listed += f" and {len(places) - _PLACES_LISTED:,} more"
            lines += [f"  {operator}: {reason}", f"    at {listed}"]
        raise ModelError("\n".join([*lines, f"  fix: {fix}"]))
