"""Lazy values, and the stages that make them."""

import functools
import operator
import os
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ipuflow.base.arguments import path_of
from ipuflow.base.callers import user_line
from ipuflow.base.redaction import redacted
from ipuflow.cache import collection
from ipuflow.cache.definition import Hole, StageDefinition, substitute
from ipuflow.cache.executor import executor_for
from ipuflow.cache.keys.fingerprint import fingerprint
from ipuflow.cache.options import current_scope
from ipuflow.cache.problems import StageError, UnhashableError
from ipuflow.cache.results import Opaque, ValueHandle, literal
from ipuflow.cache.snapshots import Snapshot
from ipuflow.cache.survey import Lazy, Pending, StageCall, State, Surveyor, is_rejection
from ipuflow.cache.values import text_digest


class Artifact(Lazy):
    """A value that is computed, or fetched from the cache, when it is needed.

    Calling a `stage` gives one, and so do a pipeline's properties, such as `package`. Pass it to other stages, or use
    it as an input or a parameter. It is a Dask collection, so `dask.compute(a, b)` shares the work of two.
    """

    def compute(self, cache: str | os.PathLike[str] | None = None, **how: Any) -> Any:
        """The value. The keywords are those of `Pipeline.run`: `cache`, `team_cache`, `scheduler`, `verify_hits`."""
        return executor_for(cache, **how).values([self])[0]

    def zarr_url(self, cache: str | os.PathLike[str] | None = None, **how: Any) -> str:
        """Compute this, and say where `zarr.open` finds its arrays."""
        return executor_for(cache, **how).location_of(self)

    def visualize(self, filename: str | None = "mydask", **options: Any) -> Any:
        """Draw its stages, as `dask.visualize` does."""
        import dask

        return dask.visualize(self, filename=filename, **options)  # type: ignore[attr-defined]

    def __dask_graph__(self) -> Mapping[str, Any]:
        return collection.dask_graph(self)

    def __dask_keys__(self) -> list[str]:
        return [collection.value_key(self)]

    def __dask_tokenize__(self) -> str:
        return self._token

    def __dask_postcompute__(self) -> tuple[Callable[..., Any], tuple[()]]:
        return operator.itemgetter(0), ()

    def __dask_postpersist__(self) -> tuple[Callable[..., Any], tuple[str]]:
        return collection.persisted, (collection.value_key(self),)

    @staticmethod
    def __dask_optimize__(graph: Any, keys: Any, **_: Any) -> Any:
        return graph

    @property
    def __dask_scheduler__(self) -> Callable[..., Any]:
        import dask.threaded

        return dask.threaded.get

    def _as_array(self) -> "Artifact":
        return self

    def _array_type(self) -> tuple[tuple[int, ...], str] | None:
        """The shape and dtype, if the value is an array. A cached array is not read for this."""
        described = executor_for(None).resolve([self])[0].record.get("array")
        return (tuple(described[0]), described[1]) if described else None


class Given(Artifact):
    """A value that never changes, so that it is hashed only once."""

    def __init__(self, value: Any, what: str) -> None:
        self._value = value
        self._what = what

    @functools.cached_property
    def _result(self) -> ValueHandle | Opaque:
        return literal(self._value, self._what)

    def _state(self, surveyor: Surveyor, inputs: list[State]) -> State:
        return self._result

    def _fingerprinted(self) -> Any:
        return self._result.digest


def array_artifact(name: str, value: Any) -> Artifact:
    """An array as an artifact, unless it is one already."""
    return value if isinstance(value, Artifact) else Given(value, f'array "{name}"')


def can_be_hashed(functions: object) -> bool:
    """If not, a stage must take them as `Live`."""
    try:
        return bool(fingerprint(functions, "a function"))
    except UnhashableError:
        return False


class Aside(Given):
    """A value that a stage is lent, and that is no part of its key: one that only its errors depend on."""

    @functools.cached_property
    def _result(self) -> ValueHandle | Opaque:
        return Opaque(self._what, self._value)


class Live(Given):
    """A function with effects, or None.

    A stage that takes one runs every time, in the caller's thread, and its result is not stored.
    """

    @functools.cached_property
    def _result(self) -> ValueHandle | Opaque:
        return Opaque(secrets.token_hex(16), self._value, is_live=True)


class File(Artifact):
    """A file at a path or an fsspec URL, hashed by its content on every run.

    A stage is given it as the `Path` of a private copy. As an input or a parameter it must be a .npy file.
    """

    def __init__(self, path_or_url: str | os.PathLike[str]) -> None:
        path_of("a File's argument", path_or_url)
        self._source = user_line()
        self._name = os.fspath(path_or_url)
        if current_scope().in_stage:
            raise StageError(
                f"{self._source}: a File made inside a stage is no part of its key; pass it in as an argument"
            )
        self._url = self._name if "://" in self._name else os.path.abspath(os.path.expanduser(self._name))

    def __repr__(self) -> str:
        return f"File({redacted(self._name)!r})"

    def _as_array(self) -> Artifact:
        return read_array(self, Aside(f"{self._source}: {self._name}", "the name of the file"))

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._url, f"{self._source}: cannot read {self._name}")

    def _state(self, surveyor: Surveyor, inputs: list[State]) -> State:
        if self not in surveyor.snapshots:
            surveyor.snapshots[self] = self._snapshot()
        return surveyor.snapshots[self]

    def _fingerprinted(self) -> Any:
        return self._snapshot().digest


class StageResult(StageCall, Artifact):
    """The artifact that calling a stage gives."""

    def __init__(self, stage: "Stage", arguments: dict[str, Any], part: int | None) -> None:
        self._stage = stage
        self._part = part
        self._source = user_line()
        self._arguments = {}
        for name, value in arguments.items():
            artifacts: list[Artifact] = []
            self._arguments[name] = substitute(value, Artifact, functools.partial(_make_hole, artifacts)), artifacts

    def __repr__(self) -> str:
        return f"<artifact of stage {self._stage.__name__}>"

    def _fingerprinted(self) -> Any:
        return self._stage, self._arguments, current_scope().settings


def _make_hole(artifacts: list[Artifact], artifact: Artifact) -> Hole:
    artifacts.append(artifact)
    return Hole(len(artifacts) - 1)


class FirstAccepted(Artifact):
    """Of some (tests, value) pairs, the value of the first that no test rejects. Later ones are not computed.

    If all are rejected, `complaint` makes an error out of one rejection of each.
    """

    def __init__(
        self, candidates: Sequence[tuple[list[Artifact], Artifact]], complaint: Callable[[list[Any]], Exception]
    ) -> None:
        self._candidates = candidates
        self._complaint = complaint

    def _needs(self, states: Mapping[Lazy, State]) -> Sequence[Lazy]:
        """The first candidate that is not known to be rejected, or else one rejection of each."""
        rejections = []
        for tests, value in self._candidates:
            rejected = [test for test in tests if is_rejection(states.get(test))]
            if not rejected:
                return [*tests, value] if all(test in states for test in tests) else tests
            rejections.append(rejected[0])
        return rejections

    def _state(self, surveyor: Surveyor, inputs: list[State]) -> State:
        if is_rejection(inputs[0]):
            raise self._complaint([state.value(writable=False) for state in inputs if isinstance(state, ValueHandle)])
        *tests, value = inputs
        if any(isinstance(test, Pending) for test in tests):
            return Pending(text_digest([state.digest for state in inputs]))
        return value

    def _fingerprinted(self) -> Any:
        return self._candidates


class Stage(StageDefinition):
    """A function whose calls give artifacts."""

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
        return StageResult(self, dict(bound.arguments), part)

    def __reduce__(self) -> Any:
        if self._is_ours:
            assert getattr(sys.modules[self.__module__], self.__name__) is self
            return self.__name__
        return Stage, (self._function, self._counts, self._rejection)


def stage(function: Callable[..., Any]) -> Stage:
    """Make a function a cached stage. Calling it then gives a lazy artifact, which other stages take as an argument.

    Its key covers its arguments, all the code and globals that it can reach, and whatever it reads while it runs.
    """
    if not callable(function) or not hasattr(function, "__name__"):
        raise StageError(f"{user_line()}: @ipu.stage goes on a function, with no arguments")
    return Stage(function)


def building_stage(counts: str | None = None, rejection: type | None = None) -> Callable[[Callable[..., Any]], Stage]:
    """For ipuflow's own stages. `StageDefinition` explains the arguments."""
    return lambda function: Stage(function, counts, rejection)


@stage
def read_array(file: Path, name: str) -> Any:
    try:
        # Mapping it checks the header's shape against the file's length before anything is allocated.
        return np.array(np.lib.format.open_memmap(file, mode="r"))
    except (ValueError, TypeError, SyntaxError, TokenError, OSError, OverflowError) as error:
        raise StageError(f"{name} is used as an array, so it must be a .npy file of numbers ({error})") from None
