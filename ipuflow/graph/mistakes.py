"""Errors in a graph, reported at the user's line."""

from ipuflow.base.callers import user_line
from ipuflow.base.errors import Error


class GraphError(Error):
    """A graph is wrong."""


class NoSuchAttributeError(GraphError, AttributeError):
    """Still an AttributeError, so that `hasattr` works."""


def mistake(message: str, kind: type[GraphError] = GraphError) -> GraphError:
    return kind(f"{user_line()}: {message}")


def described(value: object) -> str:
    name = "NumPy array" if type(value).__name__ == "ndarray" else type(value).__name__
    return "None" if value is None else f"{'an' if name[0] in 'aeiou' else 'a'} {name}"
