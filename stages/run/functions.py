"""Calling the functions that a user hands to a `Pipeline`."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from ipuflow.base.callers import is_ours, location
from ipuflow.base.errors import Error


class FunctionError(Error):
    """A user's function has failed."""


def line_of(error: BaseException) -> str:
    """Where it was raised, in the file of the first function that is not ours, as `file:line: `."""
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not is_ours(frame)]
    frames = [(frame, line) for frame, line in frames if frame.f_globals.get("__name__") != "contextlib"]
    own = [(frame, line) for frame, line in frames if frame.f_code.co_filename == frames[0][0].f_code.co_filename]
    return f"{location(*own[-1])}: " if own else ""


@contextmanager
def reporting(role: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (Exception, SystemExit) as error:
        raise FunctionError(f"{line_of(error)}the {role} function failed: {type(error).__name__}: {error}") from error
