"""Saving a profile, or one of its tables, in the format that a file's suffix names."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from ipuflow.base.errors import Error
from ipuflow.base.files import atomic_writer
from ipuflow.profile.export import perfetto
from ipuflow.profile.recording import Recording
from ipuflow.profile.report import report_html

if TYPE_CHECKING:
    import pandas as pd

TABLES = ("steps", "operations", "exchanges", "memory", "loops", "stages", "activities")
_TABLE_SUFFIXES = (".parquet", ".csv")
_WHOLE: dict[str, Callable[[Recording], Iterable[bytes]]] = {
    ".capnp": lambda recording: [recording.as_bytes()],
    ".html": lambda recording: [report_html(recording)],
    ".pftrace": perfetto.protobuf_trace,
    ".json": perfetto.json_trace,
}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class ExportError(Error):
    """A profile cannot be saved as asked."""


def write_profile(
    recording: Recording, path: Path, table: str | None, frame_of: Callable[[str], "pd.DataFrame"]
) -> None:
    suffix = path.suffix.lower()
    if suffix not in (*_WHOLE, *_TABLE_SUFFIXES):
        raise ExportError(f"{path}: the suffix names no format; use one of {', '.join([*_WHOLE, *_TABLE_SUFFIXES])}")
    if suffix in _WHOLE and table is None:
        with _writing(path) as stream:
            stream.writelines(_WHOLE[suffix](recording))
    else:
        write_table(path, table or TABLES[0], TABLES, frame_of)


def write_table(path: Path, table: str, known: tuple[str, ...], frame_of: Callable[[str], "pd.DataFrame"]) -> None:
    if path.suffix.lower() not in _TABLE_SUFFIXES:
        raise ExportError(f"{path}: a table is saved as {' or '.join(_TABLE_SUFFIXES)}; change the suffix")
    if table not in known:
        raise ExportError(f'{path}: there is no table "{table}"; the tables are {", ".join(known)}')
    frame = frame_of(table)
    with _writing(path) as stream:
        if path.suffix.lower() == ".parquet":
            frame.to_parquet(stream, index=False)
        else:
            _inert(frame).to_csv(stream, index=False, lineterminator="\r\n")


def _inert(frame: "pd.DataFrame") -> "pd.DataFrame":
    """A spreadsheet takes a leading apostrophe to mean that the rest is text, and not a formula."""

    def guarded(value: Any) -> Any:
        is_formula = isinstance(value, str) and (value.startswith(_FORMULA_STARTS) or value.lstrip().startswith("="))
        return f"'{value}" if is_formula else value

    result = frame.copy(deep=False)
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        if changes := {value: guarded(value) for value in frame[name].dropna().unique() if guarded(value) != value}:
            result[name] = frame[name].replace(changes)
    return result.rename(columns=guarded)


@contextmanager
def _writing(path: Path) -> Iterator[BinaryIO]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_writer(path) as stream:
            yield stream
    except OSError as error:
        raise ExportError(f"cannot write {path}: {error.strerror}; choose another place") from None
