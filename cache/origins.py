"""Whose code a module is, and a digest of it as a whole."""

import ast
import hashlib
import importlib.util
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import Literal

from ipuflow.base.sources import digest_of_module

_INSTALLED = [
    Path(folder).resolve()
    for folder in {
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
    }
]


def file_of(module: str) -> Path | None:
    """Where a top-level module's code is, or would be imported from. It is not imported."""
    if module in sys.modules:
        path = getattr(sys.modules[module], "__file__", None)
    else:
        spec = importlib.util.find_spec(module)
        path = spec.origin if spec and spec.has_location else None
    return Path(path) if path else None


def owner_of(module: str | None) -> Literal["ipuflow", "library", "user"]:
    top = (module or "").partition(".")[0]
    if top == "ipuflow":
        return "ipuflow"
    if not top or (top.startswith("__") and top != "__future__"):
        return "user"
    file = file_of(top)
    if file is None:
        folders = getattr(sys.modules.get(top), "__path__", ())
        is_library = (
            top in sys.stdlib_module_names or top in sys.builtin_module_names or any(map(_is_installed, folders))
        )
        return "library" if is_library else "user"
    return "library" if _is_installed(str(file)) else "user"


@cache
def _is_installed(path: str) -> bool:
    return any(Path(path).resolve().is_relative_to(folder) for folder in _INSTALLED)


def is_users_folder(folder: str) -> bool:
    ours = Path(__file__).parents[1]
    return not _is_installed(folder) and not Path(folder).is_relative_to(ours)


def version_of(module: str) -> str:
    """Stands for all the code of one of ipuflow's modules, or of a library."""
    return digest_of_module(module) if owner_of(module) == "ipuflow" else _library_version(module.partition(".")[0])


@cache
def _library_version(top: str) -> str:
    file = file_of(top)
    if file is None or top in sys.stdlib_module_names:
        return "{}.{}".format(*sys.version_info)
    folder = file.parent.parent if file.stem == "__init__" else file.parent
    releases = sorted(each.name for each in folder.glob("*.dist-info") if top.lower() in each.name.lower())
    return hashlib.sha256(str(releases).encode() + file.read_bytes()).hexdigest()


def sources_of(module: str) -> list[tuple[str, str]]:
    """Digests of a user's module and of all that it imports, at any depth, by name."""
    found: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if not name or name in found:
            continue
        if owner_of(name) != "user":
            top = name.partition(".")[0]
            found[top] = version_of(top)
        elif file := _source_file(name):
            text, parent = file.read_bytes(), name.rpartition(".")[0]
            found[name] = hashlib.sha256(text).hexdigest()
            pending += [parent, *_imports(text, name if file.stem == "__init__" else parent)]
    return sorted(found.items())


def _source_file(module: str) -> Path | None:
    top, *rest = module.split(".")
    if not rest or module in sys.modules:
        file = file_of(module)
        return file if file and file.is_file() else None
    spec = importlib.util.find_spec(top) if top not in sys.modules else getattr(sys.modules[top], "__spec__", None)
    stems = [Path(folder, *rest) for folder in (spec and spec.submodule_search_locations) or ()]
    return next(
        (file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()), None
    )


def _imports(text: bytes, package: str) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError):
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return names
