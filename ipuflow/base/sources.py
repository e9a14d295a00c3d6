"""Digests of the code that a module can reach, for caches that must notice every edit."""

import ast
import hashlib
import re
import time
from functools import cache
from pathlib import Path

_STARTED = time.time()
_ROOT = Path(__file__).parents[1]
# Only the import statements are parsed: parsing whole files would dominate a run that changes nothing.
_IMPORT = re.compile(rb"^[ \t]*((?:from|import) ipuflow\b(?:[^\n(]*\([^)]*\)|[^\n]*))", re.MULTILINE)
_DATA = re.compile(rb'"\w+\.(capnp|txt)"')


@cache
def digest_of_module(module: str) -> str:
    """Hash an ipuflow module, the ipuflow modules that it imports at any depth, and their data files."""
    reached, pending = {module}, [module]
    while pending:
        found = _scan(pending.pop())[1] - reached
        reached |= found
        pending += found
    return hashlib.sha256(b"".join(name.encode() + _scan(name)[0] for name in sorted(reached))).hexdigest()


@cache
def _file_of(module: str) -> Path | None:
    stem = _ROOT.joinpath(*module.split(".")[1:])
    return next((file for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()), None)


@cache
def _scan(module: str) -> tuple[bytes, frozenset[str]]:
    """The digest of one module, with its data files, and the modules that it imports."""
    file = _file_of(module)
    assert file is not None, module
    text = file.read_bytes()
    digest = hashlib.sha256(text)
    if _STARTED < file.stat().st_mtime <= time.time():
        # This process may be running the code from before the edit, so what it makes must never be shared.
        digest.update(str(_STARTED).encode())
    if _DATA.search(text):  # one data file may import another, so a module that names any gets all beside it
        for data in sorted(each for each in file.parent.iterdir() if each.suffix in (".capnp", ".txt")):
            digest.update(data.read_bytes())
    imported: set[str] = set()
    for statement in _IMPORT.findall(text):
        match ast.parse(statement).body[0]:
            case ast.Import(names):
                imported |= {alias.name for alias in names}
            case ast.ImportFrom(str(parent), names):
                is_package = (found := _file_of(parent)) is not None and found.stem == "__init__"
                for alias in names:
                    child = f"{parent}.{alias.name}"
                    imported.add(child if is_package and _file_of(child) else parent)
    return digest.digest(), frozenset(imported)
