"""Files as inputs. A stage reads a private copy that matches its key, whatever happens to the original."""

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ipuflow.base.files import MAX_BYTES, atomic_writer
from ipuflow.cache.problems import StageError
from ipuflow.cache.storage.deadlines import seconds_for, within
from ipuflow.cache.values import text_digest

_PIECE = 4 << 20
_NO_SUCH_FILE = f"there is no such file of at most {MAX_BYTES >> 30} GiB"


@cache
def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="ipuflow-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def discard_snapshots() -> None:
    """For an exit that runs no handlers."""
    for folder in snapshot_folders():
        shutil.rmtree(folder, ignore_errors=True)


def snapshot_folders() -> list[str]:
    """Where this process keeps its copies, if it has made any."""
    return [str(_scratch())] if _scratch.cache_info().currsize else []


@dataclass(eq=False)
class Snapshot:
    url: str
    name: str  # with the user's line, for errors
    digest: str = ""
    is_rejection = False
    has_user_code = False

    def __post_init__(self) -> None:
        self.digest = self._digest_of(self._pieces())

    @property
    def _is_on_the_web(self) -> bool:
        return self.url.lower().startswith(("http://", "https://"))

    @property
    def _suffix(self) -> str:
        return os.path.splitext(urlsplit(self.url).path if self._is_on_the_web else self.url)[1]

    def _digest_of(self, pieces: Iterator[bytes]) -> str:
        content = hashlib.sha256()
        for piece in pieces:
            content.update(piece)
        return text_digest("file", self._suffix, content.hexdigest())

    def _pieces(self) -> Iterator[bytes]:
        try:
            stream = self._in_time(self._open)
            size = 0
            with stream:
                while piece := self._in_time(lambda: stream.read(_PIECE)):
                    if (size := size + len(piece)) > MAX_BYTES:  # a server need not say the size beforehand
                        raise OSError(_NO_SUCH_FILE)
                    yield piece
        except Exception as error:  # each remote file system has errors of its own
            raise StageError(f"{self.name}: {error}; check the path") from None

    def _open(self) -> Any:
        import fsspec

        # Without this keyword, fsspec would give us the user's own instance, with the listings that it remembers.
        fs, path = fsspec.core.url_to_fs(self.url, use_listings_cache=False)
        if not fs.isfile(path) or (fs.size(path) or 0) > MAX_BYTES:
            raise OSError(_NO_SUCH_FILE)
        if self._is_on_the_web:
            return fs.open(path, "rb", block_size=0)  # as one stream, since not every server gives ranges
        return fs.open(path, "rb")

    def _in_time(self, call: Callable[[], Any]) -> Any:
        return within(seconds_for(_PIECE), call) if "://" in self.url else call()

    @contextmanager
    def lent(self) -> Iterator[Path]:
        path = self.value(writable=True)
        try:
            yield path
        finally:
            shutil.rmtree(path.parent, ignore_errors=True)

    def value(self, writable: bool) -> Path:
        """A new copy each time, since a stage may change it."""
        path = Path(tempfile.mkdtemp(dir=_scratch()), "file" + self._suffix)
        try:
            with atomic_writer(path) as copy:
                digest = self._digest_of(piece for piece in self._pieces() if copy.write(piece))
        except OSError as error:
            raise StageError(
                f"{self.name}: there is no room for a copy in {_scratch()} ({error.strerror}); set TMPDIR"
            ) from None
        if digest != self.digest:
            raise StageError(f"{self.name}: it changed during the run; run again")
        return path
