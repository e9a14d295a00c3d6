"""Finding the user's line."""

import sys
from pathlib import Path
from types import FrameType


def location(frame: FrameType, line: int) -> str:
    name = frame.f_code.co_filename
    # Code that was sent to another process has lost its file's name, but its module has not.
    path = Path(frame.f_globals.get("__file__", name) if name.startswith("<") else name)
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{line}"


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_ours(frame: FrameType) -> bool:
    return _package(frame) == "ipuflow"


def user_line() -> str:
    """The innermost caller outside ipuflow, as file:line. We are also reached through contextlib and NumPy."""
    frame = sys._getframe(1)
    while frame.f_back and _package(frame) in ("ipuflow", "contextlib", "numpy"):
        frame = frame.f_back
    return location(frame, frame.f_lineno)
