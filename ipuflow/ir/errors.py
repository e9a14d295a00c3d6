"""Errors in a graph, reported at the user's line."""

from ipuflow.base.callers import user_line
from ipuflow.base.errors import Error


class GraphError(Error):
    """A graph is wrong."""


def graph_error(message: str, kind: type[GraphError] = GraphError) -> GraphError:
    return kind(f"{user_line()}: {message}")


def described(value: object) -> str:
    """The type of a value, with its article: "an int"."""
    if value is None:
        return "None"
    name = "NumPy array" if type(value).__name__ == "ndarray" else type(value).__name__
    article = "an" if name[0] in "aeiou" else "a"
    return f"{article} {name}"
