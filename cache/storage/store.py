"""The store: JSON records and zarr groups on any fsspec file system.

    ipuflow-cache.json    the format's version
    entries/KEY.json      what a stage gave for some inputs: a value's digest, and a digest of each of its files
    values/DIGEST/        that value, as a zarr group, unless it lies in the entry itself or in chunks
    packs/DIGEST.pack     items, and the chunks of our own stages' large values, many to a file
    index/KIND/DIGEST     which pack has which chunk, or which item of one function; see packs.py
    reads/KEY.json        the files, options and so on that a stage read, whose digests complete its entry's key
    recent/NAME.json      a stage's latest keys and what went into them, or a file's outline; only ever a hint
    ipuflow-cache.usage   numbers that add up to about the store's size, if that has a limit

An entry is written last and all at once, and everything is checked when it is read. So a crash, a full disk
or a collection can lose work, but cannot change a result.
"""

import contextlib
import functools
import json
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import platformdirs

from ipuflow.base.files import write_atomically
from ipuflow.cache.problems import CacheError, DamageError
from ipuflow.cache.storage.deadlines import seconds_for, within
from ipuflow.cache.values import text_digest

FORMAT = 1
MARKER = "ipuflow-cache.json"
USAGE = "ipuflow-cache.usage"
ENTRIES = "entries"
VALUES = "values"
PACKS = "packs"
INDEX = "index"
READS = "reads"
RECENT = "recent"

_MOST_WRITES = 5  # of one file

Record: TypeAlias = dict[str, Any]
_Value = TypeVar("_Value")


def _home_location() -> str:
    return platformdirs.user_cache_dir("ipuflow")


def default_location() -> str:
    return os.environ.get("IPUFLOW_CACHE") or _home_location()


class Store:
    """A team's store is only read, and if it cannot be, it counts as empty from then on."""

    def __init__(self, location: str | os.PathLike[str], is_team: bool = False) -> None:
        self.location = os.fspath(location)
        self.is_team = is_team
        self.outage: str | None = None  # a warning that says why a team's store is being left out
        if ":" in self.location:
            self.root: str = self._opened[1]
            self.is_local = self.fs.protocol == ("file", "local")
        else:  # reading a folder needs no fsspec, whose import would be a tenth of a run that changes nothing
            self.root = os.path.abspath(os.path.expanduser(self.location))
            self.is_local = True
        # The store in the user's own cache folder is private, and of limited size.
        self.is_in_home = self.is_local and os.path.realpath(self.root) == os.path.realpath(_home_location())

    @functools.cached_property
    def _opened(self) -> tuple[Any, str]:
        """The file system, and the path of the store in it."""
        import fsspec

        try:
            fs, root = fsspec.core.url_to_fs(self.location, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise CacheError(f"cannot open the cache {self.location}: {error}; check {self._setting}") from None
        return fs, root

    @property
    def fs(self) -> Any:
        return self._opened[0]

    @property
    def _setting(self) -> str:
        return "--team-cache or $IPUFLOW_TEAM_CACHE" if self.is_team else "--cache or $IPUFLOW_CACHE"

    def check_format(self, create: bool) -> bool:
        """Whether there is a store here. With `create`, a marker that is missing or damaged is written anew."""
        text = self.get(MARKER)
        if create and self.is_in_home:
            self._make_private()
        try:
            version = int(json.loads(text or b"")["format"])
        except (ValueError, LookupError, TypeError):
            if create:
                self.put(MARKER, json.dumps({"format": FORMAT}).encode())
            return create or text is not None
        if version != FORMAT:
            raise CacheError(
                f"the cache {self.location} has format {version}, and this ipuflow has {FORMAT}; "
                f"upgrade ipuflow, or choose another cache with {self._setting}"
            )
        return True

    def _make_private(self) -> None:
        """It holds copies of the user's data, so nobody else may enter its folder."""
        folder = Path(self.root)
        folder.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
        if (mode := folder.stat().st_mode) & (stat.S_IRWXG | stat.S_IRWXO):
            folder.chmod(mode & stat.S_IRWXU)

    def path(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}"

    def request(self, call: Callable[[], Any], size: int = 0) -> Any:
        """Use the file system, with a deadline if a server is involved. A team's folder may be mounted from one."""
        return call() if self.is_local and not self.is_team else within(seconds_for(size), call)

    def get(self, name: str, size: int = 0) -> bytes | None:
        """`size` is the most that is expected."""
        if self.is_local:
            return self._reading(Path(self.path(name)).read_bytes, size)
        return self._reading(lambda: bytes(self.fs.cat_file(self.path(name))), size)

    def names_in(self, folder: str) -> list[str]:
        if self.is_local:
            return self._reading(lambda: os.listdir(self.path(folder)), 0) or []
        paths = self._reading(lambda: self.fs.ls(self.path(folder) + "/", detail=False), 0)
        return [path.rpartition("/")[2] for path in paths or ()]

    def _reading(self, call: Callable[[], _Value], size: int) -> _Value | None:
        if self.outage:
            return None
        try:
            answer: _Value = self.request(call, size)
            return answer
        except (FileNotFoundError, IsADirectoryError):
            return None
        except Exception as error:  # each remote file system has errors of its own
            problem = f"cannot read the cache {self.location}: {str(error) or type(error).__name__}"
            if not self.is_team:
                raise CacheError(f"{problem}; check it, or choose another with --cache") from None
            self.outage = f"{problem}; the build goes on without it. Check {self._setting}"
            return None

    def put(self, name: str, data: bytes) -> None:
        """Raises OSError."""
        if self.is_local:
            for _ in range(_MOST_WRITES - 1):
                with contextlib.suppress(FileNotFoundError):  # a collection took the draft for one that was cut short
                    return self._write_file(name, data)
            return self._write_file(name, data)
        try:
            self.request(lambda: self.fs.pipe_file(self.path(name), data), len(data))
        except Exception as error:
            raise OSError(str(error)) from error

    def _write_file(self, name: str, data: bytes) -> None:
        path = Path(self.path(name))
        if self.is_in_home:  # it may have been deleted since it was opened
            self._make_private()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)

    def delete(self, name: str) -> None:
        """Delete one file, if it is there, by a call that takes no patterns. Raises OSError."""
        try:
            self.request(lambda: (os.remove if self.is_local else self.fs.rm_file)(self.path(name)))
        except FileNotFoundError:
            pass  # another process was quicker
        except Exception as error:  # each remote file system has errors of its own
            raise OSError(str(error)) from error

    def write_warning(self, error: OSError) -> str:
        return f"cannot write to the cache {self.location} ({error.strerror or error}), so some work is not kept"

    def read_record(self, folder: str, name: str) -> Record | None:
        text = self.get(f"{folder}/{name}.json")
        if text is None:
            return None
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            sealed = json.loads(text)
            if sealed["checksum"] == text_digest(name, sealed["record"]):
                return dict(sealed["record"])
        raise DamageError(name, f"its record in {self.location} is damaged")

    def write_record(self, folder: str, name: str, record: Record) -> int:
        """Returns its size."""
        text = json.dumps({"checksum": text_digest(name, record), "record": record}).encode()
        self.put(f"{folder}/{name}.json", text)
        return len(text)

    def mark_used(self, name: str) -> None:
        """So that a collection takes the least recently used. Elsewhere it takes the oldest."""
        if self.is_local and not self.is_team:
            with contextlib.suppress(OSError):
                os.utime(self.path(name))
