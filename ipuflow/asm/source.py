"""Pieces of source text that remember where they came from, and errors that point at them."""

from typing import NamedTuple

from ipuflow.base.errors import Error

NESTING = {"(": 1, ")": -1}  # how a token changes the depth of parentheses


class AsmError(Error):
    """Assembly source is wrong."""


class AsmWarning(UserWarning):
    """A mistake that a directive has asked to let pass."""


class SourceMistakeError(Exception):
    """An error whose line is not known where it is found. `Line.error` completes it."""

    def __init__(self, message: str, culprit: str = "") -> None:
        self.message = message
        self.culprit = culprit


class Line(NamedTuple):
    text: str
    file: str
    number: int
    caller: "Line | None" = None  # the statement that expanded the macro which holds this line

    def with_text(self, text: str) -> "Line":
        return Line(text, self.file, self.number, self.caller)

    def error(self, message: str, culprit: str = "") -> AsmError:
        """An error with a caret under `culprit`, and the chain of macros that led here."""
        text = self.text.strip().replace("\t", " ")
        caret = " " * max(0, text.find(culprit)) + "^" + "~" * (len(culprit) - 1 if culprit in text else 0)
        report = [f"{self.file}:{self.number}: {message}", f"    {text[:200]}", f"    {caret[:200]}"]
        caller = self.caller
        chain = []
        while caller:
            chain.append(f"  expanded from {caller.file}:{caller.number}: {caller.text.strip()[:200]}")
            caller = caller.caller
        if len(chain) > 8:
            chain[4:-4] = [f"  ... and {len(chain) - 8} more"]
        return AsmError("\n".join(report + chain))
