"""What a report calls an operation."""

from ipuflow.ir.nodes import JOINER
from ipuflow.profile.graph.descriptions import PART_SEPARATOR, Description


def title_of(description: Description) -> str:
    """Its name; or if it was joined from parts in scopes of their own, such as "matmul: query + key + value"."""
    joined = description.operation.split(JOINER)
    parts = (part.partition(" (") for part in description.parts.split(PART_SEPARATOR))
    scopes = [place.rpartition(", ")[0] for name, _, place in parts if name in joined]
    inner = [scope.removeprefix(description.scope).lstrip(".") for scope in scopes]
    if len(joined) == 1 or len(set(filter(None, inner))) < len(joined):
        return description.operation
    return f"{description.kind}: {' + '.join(inner)}"
