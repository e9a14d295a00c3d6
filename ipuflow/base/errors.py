"""The root of every error that ipuflow raises on purpose."""

from ipuflow.base.text import printable


class Error(Exception):
    """A problem that the user can act on. Its text names the place, the cause and the fix."""

    def __str__(self) -> str:
        return printable(super().__str__())  # it quotes names from files, and is shown in a terminal
