"""Errors in a graph, reported at the user's line."""

from ipuflow.callers import user_line
from ipuflow.errors import Error


class GraphError(Error):
    """A graph is wrong."""


def mistake(message: str) -> GraphError:
    return GraphError(f"{user_line()}: {message}")
