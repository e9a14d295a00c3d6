"""What goes wrong in a kernel."""

from ipuflow.base.errors import Error


class KernelError(Error):
    """A kernel cannot be compiled."""


def quoting(located: str, message: str) -> str:
    """`located` is a place, and on a second line the text that stands there."""
    place, _, text = located.partition("\n")
    quote = f"\n    {text.strip()[:200]}" if text.strip() else ""
    return f"{place}: {message}{quote}"


class MistakeError(Exception):
    """An error whose line is filled in by the innermost piece of the user's syntax that it passes through."""

    def __init__(self, message: str, line: int | None = None, related: tuple[str, int] | None = None) -> None:
        """`related` is a second line, after the words that introduce it, such as "it is read"."""
        self.related = related
        self.message = message
        self.line = line
