"""Files as inputs. A stage reads a private copy that matches its key, whatever happens to the original."""

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ipuflow.base.files import MAX_BYTES, atomic_writer
from ipuflow.cache.problems import StageError
from ipuflow.cache.values import text_digest

_PIECE = 4 << 20


@cache
def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="ipuflow-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def discard_snapshots() -> None:
    """For an exit that runs no handlers."""
    if _scratch.cache_info().currsize:
        shutil.rmtree(_scratch(), ignore_errors=True)


@dataclass(eq=False)
class Snapshot:
    url: str
    name: str  # with the user's line, for errors
    digest: str = ""
    is_rejection = False

    def __post_init__(self) -> None:
        self.digest = self._digest_of(self._pieces())

    def _digest_of(self, pieces: Iterator[bytes]) -> str:
        content = hashlib.sha256()
        for piece in pieces:
            content.update(piece)
        return text_digest("file", os.path.splitext(self.url)[1], content.hexdigest())

    def _pieces(self) -> Iterator[bytes]:
        import fsspec

        try:
            fs, path = fsspec.core.url_to_fs(self.url)
            if not fs.isfile(path) or (fs.size(path) or 0) > MAX_BYTES:
                raise OSError(f"there is no such file of at most {MAX_BYTES >> 30} GiB")
            with fs.open(path, "rb") as stream:
                yield from iter(lambda: stream.read(_PIECE), b"")
        except Exception as error:  # each remote file system has errors of its own
            raise StageError(f"{self.name}: {error}; check the path") from None

    @contextmanager
    def lent(self) -> Iterator[Path]:
        path = self.value(writable=True)
        try:
            yield path
        finally:
            shutil.rmtree(path.parent, ignore_errors=True)

    def value(self, writable: bool) -> Path:
        """A new copy each time, since a stage may change it."""
        path = Path(tempfile.mkdtemp(dir=_scratch()), "file" + os.path.splitext(self.url)[1])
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
