"""Whose code a module is: ipuflow's, an installed library's, or the user's."""

import importlib.util
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import Literal

_INSTALLED = [
    Path(folder).resolve()
    for folder in {
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
    }
]


def top_level(module: str) -> str:
    return module.partition(".")[0]


def paths_of(top: str) -> list[str]:
    """The folders of a top-level package, or the file of a top-level module. It is not imported."""
    if top in sys.modules:
        attributes = getattr(sys.modules[top], "__dict__", {})
        folders = attributes.get("__path__")
        file = attributes.get("__file__")
    elif spec := importlib.util.find_spec(top):
        folders = spec.submodule_search_locations
        file = spec.origin if spec.has_location else None
    else:
        return []
    return list(folders or filter(None, [file]))


def owner_of(module: str | None) -> Literal["ipuflow", "library", "user"]:
    top = top_level(module or "")
    if top == "ipuflow":
        return "ipuflow"
    if not top or (top.startswith("__") and top != "__future__"):
        return "user"
    if top.startswith("_cython_"):  # the home of the type of every Cython function. It has no file
        return "library"
    if paths := paths_of(top):
        return "library" if all(map(_is_installed, paths)) else "user"
    return "library" if top in sys.stdlib_module_names or top in sys.builtin_module_names else "user"


@cache
def _is_installed(path: str) -> bool:
    return any(Path(path).resolve().is_relative_to(folder) for folder in _INSTALLED)


def is_users_folder(folder: str) -> bool:
    ours = Path(__file__).parents[2]
    return not _is_installed(folder) and not Path(folder).is_relative_to(ours)
