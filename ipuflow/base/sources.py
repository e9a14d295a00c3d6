"""Which of ipuflow's own files a module can execute, and their digest, for caches that must notice every edit."""

import hashlib
import os
import re
import sys
import time
from collections.abc import Callable, Set
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

STARTED = time.time()  # when the first of our code was loaded

_ROOT = Path(__file__).parents[1]
# Only the import statements are read: parsing whole files would dominate a run that changes nothing.
_IMPORT = re.compile(r"\n([ \t]*+)(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))")
_COMMENT_OR_ALIAS = re.compile(r"#.*| as \w+")
_PACKAGE_FILE = "__init__.py"
_DATA_SUFFIXES = (".capnp", ".txt")
_DATA_FILE = re.compile(r'"\w+\.(capnp|txt)"')


class _Source(NamedTuple):
    digest: bytes  # of the file, and of the data files that it reads
    imports: frozenset[str]  # ipuflow's modules, wherever in the file they are imported
    eager_imports: frozenset[str]  # those that are imported when it is loaded
    libraries: frozenset[str]


@cache
def digest_of_module(module: str) -> str:
    """Hash every file of ipuflow that a call into this module can execute."""
    parts = (name.encode() + _scan(name).digest for name in sorted(modules_executed(module)))
    return hashlib.sha256(b"".join(parts)).hexdigest()


def modules_executed(module: str) -> set[str]:
    """The modules that it imports at any depth, and what Python loads on the way: their packages, and those imports."""
    return _closure(_modules_imported(module), _loaded_with)


def libraries_imported(module: str, leaving_out: str) -> set[str]:
    """The third-party libraries that a call into this module can use, other than through one of our packages."""
    importers = [name for name in _modules_imported(module) if not name.startswith(f"{leaving_out}.")]
    return {library for name in importers for library in _scan(name).libraries}


@cache
def _modules_imported(module: str) -> frozenset[str]:
    return frozenset(_closure({module}, lambda name: _scan(name).imports))


@cache
def _loaded_with(module: str) -> frozenset[str]:
    return _scan(module).eager_imports | {module.rpartition(".")[0] or module}


def _closure(modules: Set[str], neighbours: Callable[[str], Set[str]]) -> set[str]:
    found: set[str] = set()
    while modules:
        found |= modules
        modules = found.union(*map(neighbours, modules)) - found
    return found


# Paths are text here, since making `Path`s would double the time of a scan.
@cache
def _file_of(module: str) -> str | None:
    stem = "/".join((str(_ROOT), *module.split(".")[1:]))
    file = f"{stem}/{_PACKAGE_FILE}" if _is_package(module) else f"{stem}.py"
    return file if os.access(file, os.F_OK) else None


@cache
def _is_package(module: str) -> bool:
    return os.access("/".join((str(_ROOT), *module.split(".")[1:], _PACKAGE_FILE)), os.F_OK)


@cache
def _scan(module: str) -> _Source:
    file = _file_of(module)
    if file is None:
        return _Source(b"", frozenset(), frozenset(), frozenset())
    with open(file, "rb", buffering=0) as stream:
        text = stream.read().decode()
        modified = os.fstat(stream.fileno()).st_mtime
    package = module if _is_package(module) else module.rpartition(".")[0]
    imports = _imports(text, package)
    if _is_package(module) and os.path.isfile(stub := f"{file}i"):  # it lists the lazy names
        stub_text = Path(stub).read_text("utf-8")
        imports += [(name, False) for name, _ in _imports(stub_text, package)]
        text += stub_text

    digest = hashlib.sha256(text.encode())
    if STARTED < modified <= time.time():
        # This process may be running the code from before the edit, so what it makes must never be shared.
        digest.update(str(STARTED).encode())
    # One data file may import another, so a module that names any gets all that are beside it.
    if any(f'{suffix}"' in text for suffix in _DATA_SUFFIXES) and _DATA_FILE.search(text):
        for data in sorted(Path(file).parent.iterdir()):
            if data.suffix in _DATA_SUFFIXES:
                digest.update(data.read_bytes())

    own = [(name, is_eager) for name, is_eager in imports if name.partition(".")[0] == "ipuflow"]
    return _Source(
        digest.digest(),
        frozenset(name for name, _ in own),
        frozenset(name for name, is_eager in own if is_eager),
        frozenset(name.partition(".")[0] for name, _ in imports) - sys.stdlib_module_names - {"ipuflow"},
    )


def _imports(text: str, package: str) -> list[tuple[str, bool]]:
    """Each module that a file imports, and whether it does so at its top level."""
    found = []
    for indent, source, taken, whole in _IMPORT.findall("\n" + text):
        module = resolve_name(source or whole, package)
        if taken and module.partition(".")[0] == "ipuflow" and _is_package(module):
            children = [f"{module}.{name}" for name in re.findall(r"\w+", _COMMENT_OR_ALIAS.sub("", taken))]
            found += [(child if _file_of(child) else module, not indent) for child in children or [module]]
        else:
            found.append((module, not indent))
    return found
