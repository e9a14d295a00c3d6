"""Lazy values, and the stages that make them."""

import functools
import inspect
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ipuflow.base.arguments import path_of
from ipuflow.base.callers import user_line
from ipuflow.cache import origins
from ipuflow.cache.fingerprint import fingerprint
from ipuflow.cache.options import current_scope
from ipuflow.cache.problems import StageError
from ipuflow.cache.results import Opaque, Result, literal
from ipuflow.cache.snapshots import Snapshot
from ipuflow.cache.values import MAX_DEPTH


class Artifact:
    """A value that is computed, or fetched from the cache, when it is needed."""

    def compute(self, cache: str | os.PathLike[str] | None = None, **how: Any) -> Any:
        """The value. The keywords are those of `Pipeline.run`: `cache`, `team_cache` and `scheduler`."""
        from ipuflow.cache.executor import executor_for

        return executor_for(cache, **how).values([self])[0]

    def zarr_url(self, cache: str | os.PathLike[str] | None = None, **how: Any) -> str:
        """Compute this, and say where `zarr.open` finds its arrays."""
        from ipuflow.cache.executor import executor_for

        return executor_for(cache, **how).location_of(self)

    def _as_array(self) -> "Artifact":
        return self

    def _array_type(self) -> tuple[tuple[int, ...], str] | None:
        """The shape and dtype, if the value is an array. A cached array is not read for this."""
        from ipuflow.cache.executor import executor_for

        described = executor_for(None).resolve([self])[0].record.get("array")
        return (tuple(described[0]), described[1]) if described else None


class Given(Artifact):
    """A value that never changes, so that it is hashed only once."""

    def __init__(self, value: Any, what: str) -> None:
        self._value, self._what = value, what

    @functools.cached_property
    def _result(self) -> Result | Opaque:
        return literal(self._value, self._what)

    def _fingerprinted(self) -> Any:
        return self._result.digest


class Aside(Given):
    """A value that a stage is lent, and that is no part of its key: one that only its errors depend on."""

    @functools.cached_property
    def _result(self) -> Result | Opaque:
        return Opaque(self._what, self._value)


class Live(Given):
    """A function with effects, or None.

    A stage that takes one runs every time, in the caller's thread, and its result is not stored.
    """

    @functools.cached_property
    def _result(self) -> Result | Opaque:
        return Opaque(secrets.token_hex(16), self._value, is_live=True)


class File(Artifact):
    """A file at a path or an fsspec URL, hashed by its content on every run.

    A stage is given it as the `Path` of a private copy. As an input or a parameter it must be a .npy file.
    """

    def __init__(self, path_or_url: str | os.PathLike[str]) -> None:
        path_of("a File's argument", path_or_url)
        self._source, self._name = user_line(), os.fspath(path_or_url)
        if current_scope().in_stage:
            raise StageError(
                f"{self._source}: a File made inside a stage is no part of its key; pass it in as an argument"
            )
        self._url = self._name if "://" in self._name else os.path.abspath(os.path.expanduser(self._name))

    def __repr__(self) -> str:
        return f"File({self._name!r})"

    def _as_array(self) -> Artifact:
        return read_array(self, Aside(f"{self._source}: {self._name}", "the name of the file"))

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._url, f"{self._source}: cannot read {self._name}")

    def _fingerprinted(self) -> Any:
        return self._snapshot().digest


@dataclass(frozen=True)
class Hole:
    """Where an artifact stood in an argument."""

    index: int


def substitute(value: Any, kind: type, replace: Callable[[Any], Any], depth: int = 0) -> Any:
    """Replace each instance of `kind` that is the value, or lies in its tuples, lists and dicts."""
    if isinstance(value, kind):
        return replace(value)
    if type(value) in (tuple, list, dict) and depth < MAX_DEPTH:
        before = list(value.values() if type(value) is dict else value)
        after = [substitute(each, kind, replace, depth + 1) for each in before]
        if any(new is not old for new, old in zip(after, before, strict=True)):
            return dict(zip(value, after, strict=True)) if type(value) is dict else type(value)(after)
    return value


class Application(Artifact):
    """A stage with its arguments. `part` numbers it among the applications that share one job."""

    def __init__(self, stage: "Stage", arguments: dict[str, Any], part: int | None) -> None:
        self._stage, self._part, self._source = stage, part, user_line()
        self._arguments: dict[str, tuple[Any, list[Artifact]]] = {}
        for name, value in arguments.items():
            holes: list[Artifact] = []
            self._arguments[name] = substitute(value, Artifact, functools.partial(_dig, holes)), holes

    @property
    def _inputs(self) -> list[Artifact]:
        return [each for _, holes in self._arguments.values() for each in holes]

    def __repr__(self) -> str:
        return f"<artifact of stage {self._stage.__name__}>"

    def _fingerprinted(self) -> Any:
        return self._stage, self._arguments, current_scope().settings


def _dig(holes: list[Artifact], artifact: Artifact) -> Hole:
    holes.append(artifact)
    return Hole(len(holes) - 1)


class FirstAccepted(Artifact):
    """Of some (tests, value) pairs, the value of the first that no test rejects. Later ones are not computed.

    If all are rejected, `complaint` makes an error out of one rejection of each.
    """

    def __init__(
        self, candidates: Sequence[tuple[list[Artifact], Artifact]], complaint: Callable[[list[Any]], Exception]
    ) -> None:
        self._candidates, self._complaint = candidates, complaint

    def _fingerprinted(self) -> Any:
        return self._candidates


class Stage:
    """A function whose calls give artifacts.

    With `items`, the stage is applied to each tuple of arguments that `items` makes of those given, and gives a
    tuple. Each item has a key of its own, though they are stored together. A result of type `rejection` stands
    for the result of every stage that depends on it.
    """

    __name__: str

    def __init__(
        self,
        function: Callable[..., Any],
        items: Callable[..., Iterable[tuple[Any, ...]]] | None = None,
        rejection: type | None = None,
    ) -> None:
        functools.update_wrapper(self, function)
        self._function, self._items, self._rejection = function, items, rejection
        self._signature = inspect.signature(items or function)
        self._is_ours = origins.owner_of(getattr(function, "__globals__", {}).get("__name__")) == "ipuflow"

    def __call__(self, *arguments: Any, **keywords: Any) -> Artifact:
        return self._part(None, *arguments, **keywords)

    def _part(self, part: int | None, /, *arguments: Any, **keywords: Any) -> Artifact:
        try:
            bound = self._signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise StageError(
                f"{user_line()}: stage {self.__name__}{self._signature} is called wrongly: {error}"
            ) from None
        bound.apply_defaults()
        return Application(self, dict(bound.arguments), part)

    def _fingerprinted(self) -> Any:
        return self._function, self._items

    def _code_digest(self) -> str:
        return fingerprint((self._fingerprinted(), origins.version_of("numpy")), f"stage {self.__name__}")

    def __reduce__(self) -> Any:
        if self._is_ours:
            assert getattr(sys.modules[self.__module__], self.__name__) is self
            return self.__name__
        return Stage, (self._function, self._items, self._rejection)


def stage(function: Callable[..., Any]) -> Stage:
    """Make a function a cached stage. Calling it then gives a lazy artifact, which other stages take as an argument.

    Its key covers its arguments, the options that it reads, and all the code and globals that it can reach.
    """
    if not callable(function) or not hasattr(function, "__name__"):
        raise StageError(f"{user_line()}: @ipu.stage goes on a function, with no arguments")
    return Stage(function)


def building_stage(
    items: Callable[..., Iterable[tuple[Any, ...]]] | None = None, rejection: type | None = None
) -> Callable[[Callable[..., Any]], Stage]:
    return lambda function: Stage(function, items, rejection)


@stage
def read_array(file: Path, name: str) -> Any:
    try:
        # Mapping it checks the header's shape against the file's length before anything is allocated.
        return np.array(np.lib.format.open_memmap(file, mode="r"))
    except (ValueError, TypeError, SyntaxError, TokenError, OSError, OverflowError) as error:
        raise StageError(f"{name} is used as an array, so it must be a .npy file of numbers ({error})") from None
