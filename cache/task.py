"""One application of a stage, as a Dask task: find its result, or else make and store it."""

import contextlib
import inspect
import secrets
import threading
import time
import traceback
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeAlias, TypeVar

from ipuflow.base.callers import is_ours, location
from ipuflow.base.errors import Error
from ipuflow.cache import options
from ipuflow.cache.artifacts import Hole, Stage, substitute
from ipuflow.cache.fingerprint import KNOWN_CLASSES, encode
from ipuflow.cache.interference import Watch, watching
from ipuflow.cache.items import earlier_items, item_keys
from ipuflow.cache.lookup import Catalogue
from ipuflow.cache.problems import CacheError, DamageError, StageError, UnhashableError
from ipuflow.cache.results import Opaque, Result, is_live
from ipuflow.cache.snapshots import Snapshot
from ipuflow.cache.values import UnsupportedError, text_digest

Input: TypeAlias = Result | Opaque | Snapshot
_Item = TypeVar("_Item")

_CODE = "its code"
_THIS_PROCESS = secrets.token_hex(8)
_WHOLE = encode(Hole(0)).digest
_locks: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_locks_guard = threading.Lock()


@dataclass
class Outcome:
    """`result` is None if an input turned out to be damaged."""

    result: Result | None
    key: str = ""
    ran: int = 0
    cached: int = 0
    seconds: float = 0
    warnings: list[str] = field(default_factory=list)
    damaged: list[tuple[Result, str]] = field(default_factory=list)

    @staticmethod
    def hit(result: Result, key: str) -> "Outcome":
        return Outcome(result, key, cached=len(result.record.get("items", [None])))


@dataclass
class Task:
    stage: Stage
    part: int | None
    code: str
    arguments: Mapping[str, tuple[Input, int]]  # by name: the value, with holes for so many of the inputs
    source: str
    catalogue: Catalogue
    classes: dict[str, type]  # a worker in another process has not met the user's
    home: str = _THIS_PROCESS

    def _by_argument(self, inputs: Sequence[_Item]) -> Iterator[tuple[str, Input, list[_Item]]]:
        """Each argument's name, its value with holes, and what goes in those."""
        remaining = iter(inputs)
        for name, (template, holes) in self.arguments.items():
            yield name, template, list(islice(remaining, holes))

    def ingredients(self, digests: Sequence[str]) -> dict[str, str]:
        """All that the key is made of, given the digests of the inputs."""
        found = {_CODE: self.code}
        for name, template, own in self._by_argument(digests):
            if template.digest == _WHOLE:  # so that an artifact and its value give one key
                found[name] = own[0]
            else:
                found[name] = text_digest(template.digest, own) if own else template.digest
        return found

    def key(self, digests: Sequence[str]) -> str:
        return text_digest(self.stage.__name__, self.part, self.ingredients(digests))

    def __call__(self, *given: Outcome | Input) -> Outcome:
        inputs = [each.result if isinstance(each, Outcome) else each for each in given]
        ready = [each for each in inputs if each is not None]
        if len(ready) < len(inputs):
            return Outcome(None)
        for each in ready:
            if isinstance(each, Result) and each.is_rejection:
                return Outcome(each)
        KNOWN_CLASSES.update(self.classes)
        key = self.key([each.digest for each in ready])
        with _locks_guard:
            lock = _locks.setdefault(key, threading.RLock())
        with lock, contextlib.ExitStack() as copies:  # two tasks may only now turn out to be the same
            warnings: list[str] = []
            found = self.catalogue.find(key, warnings)
            outcome = Outcome.hit(found, key) if found else self._run(key, ready, copies)
        outcome.warnings += warnings
        return outcome

    def _run(self, key: str, inputs: list[Input], copies: contextlib.ExitStack) -> Outcome:
        started, outcome = time.perf_counter(), Outcome(None, key)
        if self.stage._is_ours and not self._is_as_keyed():
            raise CacheError("a worker has a different ipuflow or NumPy from this process; install the same everywhere")
        arguments = self._read(inputs, outcome, copies)
        if outcome.damaged:
            return outcome
        # In another process a stage has its own copy of the state, as it was when the key was made.
        shares_state = not self.stage._is_ours and self.home == _THIS_PROCESS
        live = any(map(is_live, inputs))
        with (
            options.entering(options.Scope(self.catalogue.settings, in_stage=not live)) as scope,
            watching(self._is_as_keyed) if shares_state else contextlib.nullcontext(Watch()) as watch,
        ):
            if self.stage._items:
                value, described = self._each_item(arguments, outcome)
            else:
                value, described, outcome.ran = self._call(arguments), {}, 1
        outcome.result = result = self._encoded(value)
        result.record |= described | {
            "stage": self.stage.__name__,
            "options": list(scope.read),
            "rejection": self._is_rejection(value),
        }
        if watch.was_disturbed:
            outcome.warnings.append(
                f"{self.source}: the result of stage {self.stage.__name__} is not kept, because another stage changed "
                "a global that it uses; give each its own, or pass in a seed"
            )
        elif not live:
            self._save(outcome, result, inputs)
        outcome.seconds = time.perf_counter() - started
        return outcome

    def _is_as_keyed(self) -> bool:
        try:
            return self.stage._code_digest() == self.code
        except (UnhashableError, RuntimeError):  # the latter from a container that is being changed
            return False

    def _is_rejection(self, value: Any) -> bool:
        return self.stage._rejection is not None and isinstance(value, self.stage._rejection)

    def _save(self, outcome: Outcome, result: Result, inputs: list[Input]) -> None:
        settings = {f"option {name}": repr(self.catalogue.settings.get(name)) for name in result.record["options"]}
        run = {"key": outcome.key, "ingredients": self.ingredients([each.digest for each in inputs]) | settings}
        try:
            self.catalogue.save(outcome.key, result)
            if self.part is not None and result.is_large:  # the many parts of a job could not all stay in memory
                result.content = None
            self.catalogue.remember(self.stage.__name__, self.part, run)
        except OSError as error:
            outcome.warnings.append(self.catalogue.stores[0].write_warning(error))

    def _read(self, inputs: list[Input], outcome: Outcome, copies: contextlib.ExitStack) -> inspect.BoundArguments:
        def value_of(each: Input) -> Any:
            if isinstance(each, Snapshot):
                return copies.enter_context(each.lent())
            try:
                return each.value(writable=not self.stage._is_ours)
            except DamageError as damage:
                assert isinstance(each, Result)
                outcome.damaged.append((each, damage.reason))

        def filled(template: Input, own: list[Input]) -> Any:
            value = value_of(template)
            return substitute(value, Hole, lambda hole: value_of(own[hole.index])) if own else value

        arguments = OrderedDict((name, filled(template, own)) for name, template, own in self._by_argument(inputs))
        return inspect.BoundArguments(self.stage._signature, arguments)

    def _call(self, arguments: inspect.BoundArguments) -> Any:
        try:
            return self.stage._function(*arguments.args, **arguments.kwargs)
        except (Exception, SystemExit) as error:
            if isinstance(error, Error) or self.stage._is_ours:
                raise
            # The line is found here, since a traceback does not cross to another process.
            frames = [each for each in traceback.walk_tb(error.__traceback__) if not is_ours(each[0])]
            own = [each for each in frames if each[0].f_code.co_filename == frames[0][0].f_code.co_filename]
            line = location(*own[-1]) if own else self.source
            raise StageError(f"{line}: stage {self.stage.__name__} failed: {type(error).__name__}: {error}") from error

    def _encoded(self, value: Any) -> Result:
        try:
            content = encode(value)
        except UnsupportedError as error:
            raise UnhashableError(
                f"{self.source}: cannot store {error.location(f'the result of stage {self.stage.__name__}')}: it is "
                f"{error.description}. Return arrays, numbers, text and bytes, in tuples, lists, dicts or dataclasses"
            ) from None
        if not self.stage._is_ours:  # the user may still hold these arrays
            content = replace(content, arrays=tuple(each.copy() for each in content.arrays))
        return Result.holding(content, value)

    def _each_item(self, arguments: inspect.BoundArguments, outcome: Outcome) -> tuple[Any, dict[str, Any]]:
        assert self.stage._items
        items = list(self.stage._items(*arguments.args, **arguments.kwargs))
        keys = item_keys(self.code, items)
        recent = self.catalogue.recent(self.stage.__name__, self.part)
        values = earlier_items(
            self.catalogue, (run for run in recent if run["ingredients"][_CODE] == self.code), set(keys)
        )
        outcome.cached = sum(key in values for key in keys)
        outcome.ran = len(keys) - outcome.cached
        for key, item in zip(keys, items, strict=True):
            if key not in values:
                values[key] = self.stage._function(*item)
        pack = tuple(values[key] for key in keys)
        return next(filter(self._is_rejection, pack), pack), {"items": keys}
