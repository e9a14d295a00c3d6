"""Digests that stand for all the code of a library, or of one of ipuflow's modules."""

import re
import sys
import time
from functools import cache
from importlib import metadata
from pathlib import Path

from ipuflow.base import sources
from ipuflow.cache.keys import origins
from ipuflow.cache.values import text_digest

_INSTALLERS_FILE = re.compile(r"^\.\./|\.dist-info/|\.pyc,")  # these differ between machines
_NAME_OR_VERSION = re.compile(r"^(?:Name|Version): (.*)", re.MULTILINE)
_DEVELOPERS_EXTRA = re.compile(r"""extra\s*==\s*["'](all|dev|doc|test|lint|typ|quality|bench)""")


@cache
def version_of(module: str) -> str:
    """For ipuflow, a module's sources and the libraries that they import. For a library, it and all it depends on."""
    top = origins.top_level(module)
    if top == "ipuflow":
        # Dask, fsspec and the like only move results about, so teammates and workers may have other versions.
        libraries = sorted({"numpy", *sources.libraries_imported(module, leaving_out="ipuflow.cache")})
        return text_digest(sources.digest_of_module(module), [_installation(library) for library in libraries])
    if top != module:
        return version_of(top)
    providers = _providers(top)
    dependencies = sorted(map(_release, _dependencies(providers)))
    return text_digest(_installation(top), sorted(map(_recorded_hashes, providers)), dependencies)


@cache
def _installation(top: str) -> list[str]:
    """What is installed under one top-level name."""
    if top in sys.stdlib_module_names:
        return [f"Python {sys.version_info.major}.{sys.version_info.minor}"]
    paths = [Path(path) for path in origins.paths_of(top) if Path(path).exists()]
    if providers := _providers(top):
        releases = sorted(map(_release, providers))
        if any(_changed_since_start(path) for path in paths):
            releases.append(str(sources.STARTED))  # this process may be running the release from before
        return releases
    # Nothing says what this is or what it depends on, so any change to it, or beside it, counts.
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file() and file.suffix != ".pyc"]
    neighbours = {found.name for path in paths for found in path.parent.glob("*-info")}
    return sorted([*(f"{file} {file.stat().st_size} {file.stat().st_ctime_ns}" for file in files), *neighbours])


def _changed_since_start(path: Path) -> bool:
    file = path / "__init__.py" if path.is_dir() else path
    return file.is_file() and sources.STARTED < file.stat().st_mtime <= time.time()


@cache
def _providers(top: str) -> tuple[metadata.Distribution, ...]:
    """The distributions that install files under a top-level name, such as opencv-python for `cv2`."""
    if top in sys.stdlib_module_names or not (paths := origins.paths_of(top)):
        return ()
    folders = [str(Path(path).parent) for path in paths]

    def provides(distribution: metadata.Distribution) -> bool:
        files = "\n" + (distribution.read_text("RECORD") or "")
        return f"\n{top}/" in files or f"\n{top}." in files

    # `metadata.packages_distributions` would answer too, but takes a quarter of a second.
    is_namespace = any(Path(path).is_dir() and not Path(path, "__init__.py").exists() for path in paths)
    for likely_name in () if is_namespace else (top, f"py{top}"):
        if found := tuple(filter(provides, metadata.distributions(name=likely_name, path=folders))):
            return found
    return tuple(filter(provides, metadata.distributions(path=folders)))


def _release(distribution: metadata.Distribution) -> str:
    """Its name and version, and the commit or file that it was built from if it came from no index."""
    # `distribution.metadata` would parse the whole README that follows, as an email.
    text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or distribution.read_text("") or ""
    fields = _NAME_OR_VERSION.findall(text.partition("\n\n")[0])
    return " ".join([*fields, distribution.read_text("direct_url.json") or ""])


def _recorded_hashes(distribution: metadata.Distribution) -> list[str]:
    """They tell apart two builds with one version, as when a package is edited and installed again."""
    lines = (distribution.read_text("RECORD") or "").splitlines()
    return sorted(line for line in lines if not _INSTALLERS_FILE.search(line))


def _dependencies(distributions: tuple[metadata.Distribution, ...]) -> list[metadata.Distribution]:
    """The installed ones at any depth, with the optional ones of the distributions themselves."""
    requirements = [line for found in distributions for line in found.requires or ()]
    pending = [line for line in requirements if not _DEVELOPERS_EXTRA.search(line)]
    installed: dict[str, list[metadata.Distribution]] = {}
    while pending:
        name = re.split(r"[^\w.-]", pending.pop())[0]
        canonical = re.sub(r"[-_.]+", "-", name).lower()
        if canonical and canonical not in installed:
            installed[canonical] = list(metadata.distributions(name=name))[:1]
            for found in installed[canonical]:
                pending += [line for line in found.requires or () if "extra" not in line.partition(";")[2]]
    return [found for matches in installed.values() for found in matches]
