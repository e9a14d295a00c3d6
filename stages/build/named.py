"""A graph, its decisions or its plan with the user's names in it again, to look at."""

from typing import Any

from ipuflow.cache.artifacts import stage
from ipuflow.passes.names import with_names


@stage
def named(value: Any, names: tuple[str, ...]) -> Any:
    return with_names(value, names)
