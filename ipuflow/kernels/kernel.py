"""A user's kernel: a Python function, or a routine in assembly with a declared signature."""

import ast
import contextlib
import os
import posixpath
import types
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ipuflow.asm import headers
from ipuflow.asm.includes import MAX_SOURCE_BYTES, among, device_headers
from ipuflow.asm.preprocessor import preprocess
from ipuflow.base.callers import shown_path, user_line
from ipuflow.base.files import read_text
from ipuflow.elf.objects import ObjectFile
from ipuflow.formats.watch_tables import MOST_ARGUMENTS
from ipuflow.kernels import bench
from ipuflow.kernels.back.listing import Listing
from ipuflow.kernels.capture import UndefinedError, capture
from ipuflow.kernels.compile import check, listing_of, object_of
from ipuflow.kernels.errors import KernelError, MistakeError
from ipuflow.kernels.source import (
    KernelSource,
    Locator,
    locator_of,
    parameter,
    parse,
    python_source,
    report,
)
from ipuflow.kernels.types import as_type


class Kernel:
    """Tile code, compiled from a function in the subset of Python that docs/reference/kernels.md defines.

    Use it as a decorator, or give it source text, whose last function is the kernel. `ipu.tiles.map` makes it an
    operator of a graph, and `run` tries it on one simulated tile. To debug it, call it with NumPy arrays and numbers:
    it then runs as plain Python, where `breakpoint()` works.
    """

    _locate: Locator | None = None
    _origins: Mapping[int, tuple[str, int]] = types.MappingProxyType({})  # the file and line of each statement
    _file = ""
    _is_checked = False

    def __init__(self, function: Callable[..., Any] | str) -> None:
        if isinstance(function, str):
            self._source = _from_text(function)
        elif isinstance(function, types.FunctionType):
            self._function = function
            self.__doc__ = function.__doc__
            with contextlib.suppress(UndefinedError):  # a helper may be defined further down
                _ = self._source
        else:
            raise KernelError(f"{user_line()}: @ipu.kernel goes on a function written with def, with no arguments")

    @classmethod
    def from_assembly(cls, source: str | os.PathLike[str], symbol: str, /, **parameters: object) -> "Kernel":
        """The routine `symbol` of a .S file or of some text. The keywords give its parameters' types, in order."""
        try:
            if len(parameters) > MOST_ARGUMENTS:
                raise MistakeError(f"a kernel takes at most {MOST_ARGUMENTS} arguments, not {len(parameters)}")
            signature = tuple(parameter(name, as_type(declared)) for name, declared in parameters.items())
        except MistakeError as mistake:
            raise KernelError(f"{user_line()}: {mistake.message}") from None
        kernel = cls.__new__(cls)
        if isinstance(source, str) and "\n" in source:
            text = source
            folder = Path.cwd()
            kernel._file = f"<{symbol}>"
        else:
            text = read_text(Path(source), MAX_SOURCE_BYTES)
            folder = Path(source).parent
            kernel._file = Path(source).name
        kernel._source = KernelSource(
            symbol, text, signature, "assembly", includes=_neighbours(text, kernel._file, folder), is_users=True
        )
        return kernel

    @cached_property
    def _source(self) -> KernelSource:
        captured = capture(self._function)
        self._locate = captured.locate
        self._origins = captured.origins
        places = tuple((line, f"{shown_path(file)}:{number}") for line, (file, number) in captured.origins.items())
        return replace(python_source(captured.text, captured.name, captured.locate), is_users=True, places=places)

    @property
    def name(self) -> str:
        return self._source.name

    @cached_property
    def assembly(self) -> str:
        """The kernel as assembly text, which `Tile.call` and `from_assembly` take too.

        It begins with a comment for each loop that runs on one worker or is not widened, which says why.
        """
        return self._listing.text(self._source.place_of) if self._listing else self._source.text

    @cached_property
    def _listing(self) -> Listing | None:
        return None if self._source.language == "assembly" else listing_of(self._source, self._locate)

    @cached_property
    def _object(self) -> ObjectFile:
        return object_of(self._source, self._listing, device_headers(), self._file)

    @cached_property
    def _saturating_object(self) -> ObjectFile:
        source = replace(self._source, saturates=True)
        return object_of(source, listing_of(source, self._locate)) if self._listing else self._object

    def _check(self) -> None:
        """Raise any error now, while the user's lines are known."""
        if self._source.language == "assembly":
            _ = self._object
        elif not self._is_checked:
            check(self._source, self._locate)
            self._is_checked = True

    def run(self, tile: bench.TileLike, *arguments: object, overflow: Literal["raise", "saturate"] = "raise") -> int:
        """Run on a simulated `Tile`, and give the cycles taken.

        An array is passed as a NumPy array, which is updated if the kernel writes it, or as an address on the tile.
        It is an error if the kernel goes outside a NumPy array, if its workers race, or if a float16 result is too
        large. With `overflow="saturate"`, such a result is 65,504 instead.
        """
        if overflow not in ("raise", "saturate"):
            raise KernelError(f'{user_line()}: overflow is "raise" or "saturate", not {overflow!r:.40}')
        obj = self._object if overflow == "raise" else self._saturating_object
        return bench.run(tile, self._source, obj, arguments)

    def __call__(self, *arguments: object, **keywords: object) -> None:
        """Run as plain Python, for debugging. Arrays are NumPy arrays, which are updated if the kernel writes them."""
        from ipuflow.kernels.python import running

        source = self._source
        arrays = (
            argument for parameter, argument in zip(source.parameters, arguments, strict=False) if parameter.is_array
        )
        if keywords or source.language == "assembly" or not all(isinstance(array, np.ndarray) for array in arrays):
            raise KernelError(
                f"{user_line()}: {self.name} cannot be called like this; use ipu.tiles.map({self.name}, ...) in a "
                f"graph, or {self.name}.run(ipu.sim.Tile(), ...) to test it. To debug it in Python, call it with "
                "NumPy arrays and numbers, in order"
            )
        bench.check_arguments(source, arguments)
        if not self._origins:  # text is run only once it is known to hold nothing but the language
            self._check()
        running.run(source, self._origins, arguments)

    def __repr__(self) -> str:
        return f"<kernel {self.name}({', '.join(map(str, self._source.parameters))})>"

    def _fingerprinted(self) -> KernelSource:
        return replace(self._source, places=())


kernel = Kernel


def _from_text(text: str) -> KernelSource:
    try:
        names = [node.name for node in parse(text, "kernel").body if isinstance(node, ast.FunctionDef)]
    except MistakeError as mistake:
        raise report(mistake, locator_of(text, "kernel")) from None
    if not names:
        raise KernelError(f"{user_line()}: this text defines no function; for assembly use ipu.kernel.from_assembly")
    return replace(python_source(text, names[-1]), is_users=True)


def _neighbours(text: str, name: str, folder: Path) -> tuple[tuple[str, str], ...]:
    """The user's own files that some assembly includes, by their paths from its folder."""
    found = {}

    def find(wanted: str, includer: str) -> tuple[str, str] | None:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(includer), wanted))
        if not (folder / path).is_file():
            return None
        found[path] = read_text(folder / path, MAX_SOURCE_BYTES)
        return path, found[path]

    preprocess(text, name, [find, among(device_headers()), among(headers.built_in())], headers.PREDEFINED)
    return tuple(sorted(found.items()))
