"""The root of every error that ipuflow raises on purpose."""

from ipuflow.base.redaction import redacted
from ipuflow.base.text import printable


class Error(Exception):
    """A problem that the user can act on. Its text names the place, the cause and the fix."""

    def __str__(self) -> str:
        return printable(redacted(super().__str__()))  # it quotes URLs and names from files, and is shown in a terminal
