"""The folder of `--out`. It goes from one whole result to the next, and the user's own files in it are never touched.

A record in the folder lists the files of the result, with their digests. A file that is not listed, or that has been
changed since, is the user's.
"""

import contextlib
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath

from ipuflow.base.file_sets import files_under, replace_files, sole_writer
from ipuflow.base.files import read_text
from ipuflow.cli.arguments import UsageError
from ipuflow.cli.display import show
from ipuflow.cli.run.file_names import RECORD
from ipuflow.cli.run.unrecorded import unrecorded_result

_RECORD_VERSION = 1
_MAX_RECORD_BYTES = 64 << 20
_COPY_PREFIX = "0.1.0-"


class OutFolder:
    def __init__(self, path: Path, names: Collection[str]) -> None:
        """Make the folder, and refuse now, before a build, if the user has a file among the `names` to be written."""
        self.path = path
        self._names = names
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make the folder {path}: {error.strerror}; choose another --out") from None
        with self._writing():
            self._require_free(names, [*self._recorded(), *self._unrecorded()])

    @contextlib.contextmanager
    def replacing(self, keep: Iterable[str] = ()) -> Iterator[Path]:
        """Yield an empty folder. What the block writes there, if anything, replaces the last result but for `keep`."""
        with self._writing() as draft:
            yield draft
            written = files_under(draft)
            if not written:
                return
            recorded = self._recorded()
            unrecorded = self._unrecorded()
            self._require_free(written, [*recorded, *unrecorded])
            digests = {name: _digest(draft / name) for name in written}
            digests |= {name: recorded[name] for name in keep if name in recorded}
            (draft / RECORD).write_text(json.dumps({"version": _RECORD_VERSION, "files": digests}, indent=1) + "\n")

            replaced = [name for name in [*recorded, *unrecorded] if name not in keep]
            self._copy_aside([name for name in unrecorded if name not in keep], draft)
            if (self.path / RECORD).exists():
                replaced.append(RECORD)
            replace_files(self.path, replaced)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[Path]:
        try:
            with sole_writer(self.path) as draft:
                yield draft
        except OSError as error:
            raise UsageError(f"cannot write to {self.path}: {error.strerror}; choose another --out") from None

    def _recorded(self) -> dict[str, str]:
        """The digests of the last result's files that are still as they were written."""
        path = self.path / RECORD
        if not os.path.lexists(path):
            return {}
        try:
            record = json.loads(read_text(path, _MAX_RECORD_BYTES))
            digests = dict(record["files"]) if record["version"] == _RECORD_VERSION else None
        except (ValueError, TypeError, KeyError, RecursionError):
            digests = None
        if digests is None or not all(map(_is_inside, digests)):
            raise UsageError(f"{path} is damaged, or is of a later ipuflow; choose another --out")
        return {
            name: digest
            for name, digest in digests.items()
            if self._is_plain_file(name) and _digest(self.path / name) == digest
        }

    def _unrecorded(self) -> list[str]:
        if os.path.lexists(self.path / RECORD):
            return []
        return list(filter(self._is_plain_file, unrecorded_result(self.path, self._names)))

    def _is_plain_file(self, name: str) -> bool:
        path = self.path / name
        return path.is_file() and not path.is_symlink() and not self._is_in_linked_folder(name)

    def _is_in_linked_folder(self, name: str) -> bool:
        return "/" in name and (self.path / name).parent.is_symlink()

    def _require_free(self, names: Iterable[str], ours: Collection[str]) -> None:
        for name in names:
            path = self.path / name
            if self._is_in_linked_folder(name) or path.parent.is_file():
                raise UsageError(f"{path.parent} is not a plain folder; move it, or choose another --out")
            if os.path.lexists(path) and name not in ours:
                raise UsageError(
                    f"{path} would be replaced, but --out did not write it, or it has been changed since; "
                    "move it, or choose another --out"
                )

    def _copy_aside(self, names: list[str], draft: Path) -> None:
        """Files with no record cannot be proved ours, so each is kept under another name, as the user's."""
        copies = {name: str(PurePosixPath(name).with_name(_COPY_PREFIX + PurePosixPath(name).name)) for name in names}
        self._require_free(copies.values(), ours=[])
        for name, copy in copies.items():
            (draft / copy).parent.mkdir(exist_ok=True)
            shutil.copy2(self.path / name, draft / copy)
        if copies:
            show(f"{self.path}: the result that ipuflow 0.1.0 left here is kept, as {_COPY_PREFIX}*", sys.stderr)


def _is_inside(name: object) -> bool:
    """Whether a name is that of a file in the folder, or in the folder of one entry of a dict."""
    if not isinstance(name, str) or "\0" in name:
        return False
    parts = name.split("/")
    return len(parts) <= 2 and not {"", ".", ".."} & set(parts)


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
