"""Finding the user's line, and naming its file in a way that can be passed on."""

import os
import sys
from functools import cache
from pathlib import Path
from types import FrameType


def shown_path(file: str, module: str = "") -> str:
    """Name a source file without the folders above its project, which profiles and reports must not give away.

    A file under the working folder is named from there. Any other is named as it is imported: `models/llama.py`
    for the module `models.llama`.
    """
    return file if file.startswith("<") else _shown_from(os.getcwd(), file, module)


@cache  # every node of a graph asks
def _shown_from(working_folder: str, file: str, module: str) -> str:
    folder = Path(working_folder)
    path = Path(os.path.normpath(folder / file))
    is_above_projects = folder == folder.parent or folder in Path(os.path.expanduser("~")).parents
    if path.is_relative_to(folder) and not is_above_projects:
        return str(path.relative_to(folder))
    depth = len(module.split("."))
    if path.stem == "__init__":
        depth += 1
    return str(Path(*path.parts[1:][-depth:]))


def location(frame: FrameType, line: int) -> str:
    file = frame.f_code.co_filename
    if file.startswith("<"):  # code that was sent to another process has lost its file's name, but its module has not
        file = frame.f_globals.get("__file__") or file
    return f"{shown_path(file, _module(frame))}:{line}"


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _package(frame: FrameType) -> str:
    return _module(frame).partition(".")[0]


def is_ours(frame: FrameType) -> bool:
    return _package(frame) == "ipuflow"


def user_line() -> str:
    """The innermost caller outside ipuflow, as file:line. Some libraries call us on the user's behalf."""
    frame = _user_frame()
    return location(frame, frame.f_lineno)


def user_file() -> Path:
    """The same caller's file. For code that has none, as in a notebook, it is the working folder."""
    return Path(_user_frame().f_globals.get("__file__") or ".").absolute()


def _user_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and _package(frame) in ("ipuflow", "contextlib", "numpy", "torch"):
        frame = frame.f_back
    return frame
