"""One application of a stage, as a Dask task: find its result, or else make and store it."""

import contextlib
import inspect
import os
import secrets
import threading
import time
import traceback
import weakref
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeAlias, TypeVar

from ipuflow.base.callers import is_ours, location
from ipuflow.base.errors import Error
from ipuflow.base.items import items_from
from ipuflow.cache import options
from ipuflow.cache.catalogue import Catalogue
from ipuflow.cache.definition import Hole, StageDefinition, substitute
from ipuflow.cache.items import StageItems
from ipuflow.cache.keys import hooks
from ipuflow.cache.keys.fingerprint import KNOWN_CLASSES, encode, fingerprint, reach_of
from ipuflow.cache.keys.observation import Observation
from ipuflow.cache.keys.reads import ReadLog
from ipuflow.cache.problems import CacheError, DamageError, StageError, StaleHitError, UnhashableError
from ipuflow.cache.results import Opaque, ValueHandle, is_live
from ipuflow.cache.snapshots import Snapshot, snapshot_folders
from ipuflow.cache.values import UnencodableError, text_digest
from ipuflow.cache.workers.backlog import Workers
from ipuflow.cache.workers.cluster import Cluster, holding, is_cluster_task

Input: TypeAlias = ValueHandle | Opaque | Snapshot
_Item = TypeVar("_Item")

_CODE = "its code"
_WHOLE = encode(Hole(0)).digest
_THIS_PROCESS = secrets.token_hex(8)


class _KeyLocks:
    """Two tasks may turn out to be the same only once they have their inputs. The second waits for the first."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # a child has none of the threads that hold them

    def _reset(self) -> None:
        self._locks: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._guard = threading.Lock()

    def for_key(self, key: str) -> Any:
        with self._guard:
            return self._locks.setdefault(key, threading.Lock())


_locks = _KeyLocks()


@dataclass
class TaskOutcome:
    """`result` is None if an input turned out to be damaged."""

    result: ValueHandle | None
    key: str = ""
    ran: int = 0
    cached: int = 0
    seconds: float = 0
    bytes_stored: int = 0
    warnings: list[str] = field(default_factory=list)
    damaged: list[tuple[ValueHandle, str]] = field(default_factory=list)
    items_ran: Counter[str] = field(default_factory=Counter)  # by noun
    items_cached: Counter[str] = field(default_factory=Counter)

    @staticmethod
    def hit(result: ValueHandle, key: str) -> "TaskOutcome":
        return TaskOutcome(result, key, cached=result.count, items_cached=Counter(result.record.get("item_counts")))


@dataclass
class Task:
    stage: StageDefinition
    part: int | None
    code: str
    arguments: Mapping[str, tuple[Input, int]]  # by name: the value, with holes for so many of the inputs
    source: str
    catalogue: Catalogue
    classes: dict[str, type]  # a worker in another process has not met the user's
    survey: int  # the number of the survey that first met it
    runs_in_caller: bool = False
    workers: Workers | None = None  # for its items, unless it runs on a cluster
    # Takes over the storing of a large result of ours, so that the next stage need not wait for that.
    defer: Callable[[Callable[[], TaskOutcome]], None] | None = None
    home: str = _THIS_PROCESS

    def __dask_tokenize__(self) -> str:
        """Dask would otherwise pickle it to hash it, which is slow, and fails for some of the user's classes."""
        return secrets.token_hex(16)

    def __getstate__(self) -> dict[str, Any]:
        """`classes` may have some of other stages, which must not stop this one if they cannot be sent."""
        return vars(self) | {"classes": {digest: cls for digest, cls in self.classes.items() if _can_be_sent(cls)}}

    @property
    def templates(self) -> list[Input]:
        return [template for template, _ in self.arguments.values()]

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

    def must_run_in_caller(self, shares_memory: bool) -> bool:
        functions = [argument.original for argument in _with_user_code(self.templates)]
        if self.stage._is_ours and not functions:
            return False
        return reach_of((self.stage, functions), f"stage {self.stage.__name__}").must_run_in_caller(shares_memory)

    def __call__(self, *given: TaskOutcome | Input) -> TaskOutcome:
        results = [value.result if isinstance(value, TaskOutcome) else value for value in given]
        inputs = [result for result in results if result is not None]
        if len(inputs) < len(results):
            return TaskOutcome(None)
        for result in inputs:
            if isinstance(result, ValueHandle) and result.is_rejection:
                return TaskOutcome(result)
        KNOWN_CLASSES.update(self.classes)
        key = self.key([result.digest for result in inputs])
        with contextlib.ExitStack() as key_lock, contextlib.ExitStack() as running:
            key_lock.enter_context(holding(_locks.for_key(key)))
            if self.workers:
                running.enter_context(self.workers.running_stage())
            warnings: list[str] = []
            found = self.catalogue.find(key, warnings)
            if found and not self.catalogue.verifies_hits:
                outcome = TaskOutcome.hit(found, key)
            else:
                outcome, log = self._run(key, inputs, running, found)
                if log and outcome.result:
                    self._keep(outcome, outcome.result, inputs, log, key_lock)
        outcome.warnings += warnings
        return outcome

    def _keep(
        self,
        outcome: TaskOutcome,
        result: ValueHandle,
        inputs: list[Input],
        log: ReadLog,
        key_lock: contextlib.ExitStack,
    ) -> None:
        """The key stays locked until the result is stored, so that another task with the same key finds it."""
        if not (self.defer and self.stage._is_ours and self.part is None and result.is_large):
            started = time.perf_counter()
            self._save(outcome, result, inputs, log)
            outcome.seconds += time.perf_counter() - started
            return
        held = key_lock.pop_all()

        def save() -> TaskOutcome:
            with held:
                self._save(report := TaskOutcome(None, outcome.key), result, inputs, log)
            return report

        self.defer(save)

    def _run(
        self, key: str, inputs: list[Input], copies: contextlib.ExitStack, hit: ValueHandle | None
    ) -> tuple[TaskOutcome, ReadLog | None]:
        """`hit` is a cached result to compare with. Returns what the stage read too, if its result may be stored."""
        started = time.perf_counter()
        outcome = TaskOutcome(None, key)
        if self.stage._is_ours and self.stage._code_digest() != self.code:
            raise CacheError(
                "a worker has a different ipuflow, or different libraries for it, from this process; "
                "install the same everywhere"
            )
        arguments = self._read(inputs, outcome, copies)
        if outcome.damaged:
            return outcome, None

        is_cached = not any(map(is_live, inputs))
        values = [*self.templates, *inputs]
        runs_user_code = not self.stage._is_ours or any(value.has_user_code for value in values)
        watcher = self._observing(arguments, values) if is_cached and runs_user_code else None
        with (
            options.entering(options.Scope(self.catalogue.settings, in_stage=is_cached)) as scope,
            watcher or contextlib.nullcontext(ReadLog()) as log,
        ):
            outcome.ran = 1
            value = self._call(arguments) if runs_user_code else self._call_with_items(arguments, outcome)

        outcome.result = result = self._encoded(value)
        result.record |= {
            "count": outcome.ran + outcome.cached,
            "item_counts": dict(outcome.items_ran + outcome.items_cached),
            "stage": self.stage.__name__,
            "options": list(
                dict.fromkeys([*scope.read, *(read.name for read in log.digests if read.kind == "option")])
            ),
            "rejection": self._is_rejection(value),
            "observed": watcher is not None,
        }
        if hit and hit.digest != result.digest:
            raise StaleHitError(f"the result of stage {self.stage.__name__} ({self.source})")
        if log.blind_spot and not self.stage._is_ours:
            outcome.warnings.append(
                f"{self.source}: the result of stage {self.stage.__name__} is not kept, because {log.blind_spot}; "
                "to cache it, pass in what it needs as an argument"
            )
        outcome.seconds = time.perf_counter() - started
        return outcome, log if is_cached and not log.blind_spot else None

    @contextlib.contextmanager
    def _observing(self, arguments: inspect.BoundArguments, values: list[Input]) -> Iterator[ReadLog]:
        """Log what the user's code reads, and notice if the state in its key changes under it.

        A stage that runs alone may change that state itself: its result still follows from the state in its key.
        """
        reach = reach_of((self.stage, list(arguments.arguments.values())), f"stage {self.stage.__name__}")
        observation = Observation(reach, self.catalogue.settings, snapshot_folders())
        is_at_home = self.home == _THIS_PROCESS  # elsewhere it has its own copy of the state
        was_disturbed = is_at_home and not self._is_as_keyed(values)
        with hooks.observing(observation):
            yield observation.log
        if was_disturbed or (is_at_home and observation.had_company and not self._is_as_keyed(values)):
            observation.log.blind_spot = "another stage changed a global that it uses"
        elif not is_at_home and reach.user_imports:
            observation.log.blind_spot = f"it imports {min(reach.user_imports)} on a worker"

    def _is_as_keyed(self, values: list[Input]) -> bool:
        try:
            return self.stage._code_digest() == self.code and all(
                fingerprint(argument.original, "").digest == argument.digest for argument in _with_user_code(values)
            )
        except (UnhashableError, RuntimeError):  # the latter from a container that is being changed
            return False

    def _is_rejection(self, value: Any) -> bool:
        return self.stage._rejection is not None and isinstance(value, self.stage._rejection)

    def _save(self, outcome: TaskOutcome, result: ValueHandle, inputs: list[Input], log: ReadLog) -> None:
        ingredients = self.ingredients([value.digest for value in inputs])
        try:
            outcome.bytes_stored += self.catalogue.save(outcome.key, result, log.digests, self.stage._is_ours)
            if self.part is not None and result.is_large:  # the many parts of a job could not all stay in memory
                result.content = None
            name = self.stage.__name__
            outcome.bytes_stored += self.catalogue.remember(name, self.part, outcome.key, ingredients, log.digests)
        except OSError as error:
            outcome.warnings.append(self.catalogue.stores[0].write_warning(error))

    def _read(self, inputs: list[Input], outcome: TaskOutcome, copies: contextlib.ExitStack) -> inspect.BoundArguments:
        may_share = self.stage._is_ours and not _with_user_code([*self.templates, *inputs])

        def value_of(given: Input) -> Any:
            if isinstance(given, Snapshot):
                return copies.enter_context(given.lent())
            try:
                if may_share and isinstance(given, ValueHandle):
                    return given.shared_value()
                return given.value(writable=not self.stage._is_ours)
            except DamageError as damage:
                assert isinstance(given, ValueHandle)
                outcome.damaged.append((given, damage.reason))

        def filled(template: Input, own: list[Input]) -> Any:
            value = value_of(template)
            return substitute(value, Hole, lambda hole: value_of(own[hole.index])) if own else value

        arguments = OrderedDict((name, filled(template, own)) for name, template, own in self._by_argument(inputs))
        return inspect.BoundArguments(self.stage._signature, arguments)

    def _call_with_items(self, arguments: inspect.BoundArguments, outcome: TaskOutcome) -> Any:
        """The items that it made are kept even if it then fails."""
        items = StageItems(self.catalogue, Cluster() if is_cluster_task() else self.workers)
        try:
            with items_from(items):
                return self._call(arguments)
        except DamageError as damage:  # in a pack that matches its digest, so ipuflow did not write it
            raise CacheError(f"an item in the cache is unusable: {damage.reason}; use another cache") from None
        finally:
            outcome.items_ran = items.ran
            outcome.items_cached = items.cached
            outcome.bytes_stored += items.save(outcome.warnings)
            if noun := self.stage._counts:
                outcome.ran = items.ran[noun]
                outcome.cached = items.cached[noun]

    def _call(self, arguments: inspect.BoundArguments) -> Any:
        try:
            return self.stage._function(*arguments.args, **arguments.kwargs)
        except (Exception, SystemExit) as error:
            if isinstance(error, Error) or self.stage._is_ours:
                raise
            # The line is found here, since a traceback does not cross to another process.
            frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not is_ours(frame)]
            stage_file = frames[0][0].f_code.co_filename if frames else None
            own = [(frame, line) for frame, line in frames if frame.f_code.co_filename == stage_file]
            place = location(*own[-1]) if own else self.source
            raise StageError(f"{place}: stage {self.stage.__name__} failed: {type(error).__name__}: {error}") from error

    def _encoded(self, value: Any) -> ValueHandle:
        try:
            content = encode(value)
        except UnencodableError as error:
            raise UnhashableError(
                f"{self.source}: cannot store {error.location(f'the result of stage {self.stage.__name__}')}: it is "
                f"{error.description}. Return arrays, numbers, text and bytes, in tuples, lists, dicts or dataclasses"
            ) from None
        if not self.stage._is_ours:  # the user may still hold these arrays
            content = replace(content, arrays=tuple(array.copy() for array in content.arrays))
        return ValueHandle.holding(content, value)


def _can_be_sent(cls: type) -> bool:
    import cloudpickle

    try:
        return bool(cloudpickle.dumps(cls))
    except Exception:  # whatever the class's attributes raise
        return False


def _with_user_code(values: Sequence[Input]) -> list[Opaque]:
    """The user's functions and objects among some arguments."""
    return [value for value in values if isinstance(value, Opaque) and value.has_user_code]
