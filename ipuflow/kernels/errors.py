"""What goes wrong in a kernel."""

from ipuflow.errors import Error


class KernelError(Error):
    """A kernel cannot be compiled."""


class MistakeError(Exception):
    """An error whose line is filled in by the innermost piece of the user's syntax that it passes through."""

    def __init__(self, message: str, line: int | None = None) -> None:
        self.message, self.line = message, line
