"""Files of arrays. The command line names them as NAME=FILE.npy, FILE.npy or FILE.npz."""

import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.cli.arguments import UsageError

MAX_BYTES = 8 << 30  # of one array
_DAMAGE = (
    *(ValueError, TypeError, SyntaxError, tokenize.TokenError),  # NumPy reads a header as Python
    *(EOFError, RuntimeError, zipfile.BadZipFile, zlib.error),
)


def read_arrays(arguments: Sequence[str], declared: Collection[str]) -> dict[str, AnyArray]:
    """An array with no name is for the only declared name, or else for the one that its file is called after."""
    arrays: dict[str, AnyArray] = {}
    for argument in arguments:
        name, path = _name_and_path(argument, declared)
        found = _read(path)
        if name or list(found) in ([None], ["arr_0"]):  # which is what np.savez calls an array with no name
            if len(found) != 1:
                raise UsageError(f'{path} holds {len(found)} arrays, which have their own names; leave "{name}=" off')
            only = next(iter(declared)) if len(declared) == 1 else path.stem
            found = {name or only: next(iter(found.values()))}
        for key, array in found.items():
            if key in arrays:
                raise UsageError(f'{path} gives "{key}" a second value; say which array it is for, as NAME={path}')
            arrays[str(key)] = array
    return arrays


def _name_and_path(argument: str, declared: Collection[str]) -> tuple[str, Path]:
    """Split NAME=FILE. Either may hold "=" itself, so a declared name is looked for before the first "=" is taken."""
    if os.path.isfile(argument) or "=" not in argument:
        return "", Path(argument)
    names = [name for name in declared if argument.startswith(f"{name}=")]
    name = max(names, key=len, default=argument.partition("=")[0])
    return name, Path(argument[len(name) + 1 :])


def _read(path: Path) -> dict[str | None, AnyArray]:
    try:
        if not path.is_file():
            raise UsageError(f"{path}: there is no such file; give a .npy or .npz file, or NAME=FILE.npy")
        with path.open("rb") as stream:
            if stream.read(2) != b"PK":
                return {None: _array(stream, path.stat().st_size)}
        with zipfile.ZipFile(path) as archive:
            return {
                member.filename.removesuffix(".npy"): _array(archive.open(member), member.file_size)
                for member in archive.infolist()
            }
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise UsageError(f"{path}: it is no .npy or .npz file of numbers ({error}); use np.save") from None


def _array(stream: IO[bytes], size: int) -> AnyArray:
    """The header is checked against the size of what holds it before anything is allocated."""
    stream.seek(0)
    major, _ = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if math.prod(shape) * dtype.itemsize > min(size, MAX_BYTES):
        raise ValueError(f"an array of shape {shape} is cut short, or is over {MAX_BYTES >> 30} GiB")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)


def write_arrays(path: Path, arrays: Mapping[Any, Any]) -> None:
    """Not through np.savez, for which a tensor may not be called "file"."""
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asanyarray(array), allow_pickle=False)
    except ValueError:
        raise UsageError(f'cannot write "{name}" to {path.name}, since it is not an array; leave --out off') from None
