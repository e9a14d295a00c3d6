"""Evaluating artifacts. Hits are found here, from small records alone; Dask is given only what is missing."""

import os
import secrets
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from ipuflow.base.arguments import path_of
from ipuflow.base.redaction import redacted
from ipuflow.base.text import printable
from ipuflow.cache import options, schedulers
from ipuflow.cache.catalogue import Catalogue
from ipuflow.cache.keys import hooks
from ipuflow.cache.problems import CacheError, CacheWarning, DamageError
from ipuflow.cache.results import ValueHandle
from ipuflow.cache.storage.quota import Quota
from ipuflow.cache.storage.store import VALUES, Store, default_location
from ipuflow.cache.storage.stored_values import write_value
from ipuflow.cache.survey import Lazy, Pending, StageCall, State, Surveyor
from ipuflow.cache.task import Task, TaskOutcome
from ipuflow.cache.workers.pool import ProcessPool

_MOST_REPAIRS = 5  # of one entry
_MOST_IDLE_ROUNDS = 10  # in which a result is neither gained nor found to be damaged

Location = str | os.PathLike[str]
# A key, and for a result that depends on what its stage read, the survey in which that was true.
_ResultKey = tuple[str, int | None]


@dataclass
class StageCount:
    name: str
    ran: int = 0
    cached: int = 0
    seconds: float = 0.0
    items_ran: Counter[str] = field(default_factory=Counter)  # by noun
    items_cached: Counter[str] = field(default_factory=Counter)
    tasks: int = 0  # given to the scheduler
    tasks_done: int = 0

    def as_dict(self) -> dict[str, Any]:
        nouns = self.items_ran + self.items_cached
        items = {noun: {"ran": self.items_ran[noun], "cached": self.items_cached[noun]} for noun in nouns}
        seconds = round(self.seconds, 3)
        return {"name": self.name, "ran": self.ran, "cached": self.cached, "seconds": seconds, "items": items}


class _Saver:
    """Stores results on threads of their own, while the next stages run."""

    def __init__(self) -> None:
        self._reports: list[Future[TaskOutcome]] = []

    def defer(self, save: Callable[[], TaskOutcome]) -> None:
        thread = ThreadPoolExecutor(1)
        self._reports.append(thread.submit(save))
        thread.shutdown(wait=False)

    def finish(self) -> list[TaskOutcome]:
        return [report.result() for report in self._reports]


class Executor:
    def __init__(
        self,
        cache: Location | None = None,
        team_cache: Location | None = None,
        scheduler: schedulers.Scheduler | None = None,
        settings: Mapping[str, str] | None = None,
        verify_hits: bool = False,
    ) -> None:
        for what, location in (("cache", cache), ("team_cache", team_cache)):
            if location is not None:
                path_of(what, location, "give a folder or an fsspec URL")
        self._scheduler = schedulers.chosen(scheduler) if scheduler else None
        self.counts: dict[str, StageCount] = {}
        self.options_read: set[str] = set()
        self.on_progress: Callable[[], None] = lambda: None
        self.last_survey: dict[Lazy, State] = {}
        self._results: dict[_ResultKey, ValueHandle] = {}
        self._order: dict[str, None] = {}  # of the stages, as data flows
        self._warned: set[str] = set()
        self._repairs: Counter[str] = Counter()

        stores = self._open_stores(cache or default_location(), team_cache or os.environ.get("IPUFLOW_TEAM_CACHE"))
        self.quota = Quota(stores[0], in_use_since=time.time())
        settings = options.current_scope().settings if settings is None else settings
        self.catalogue = Catalogue(stores, settings, verify_hits)
        self._surveyor = Surveyor(self.catalogue, self._find)

    @property
    def scheduler(self) -> schedulers.Scheduler:
        """A pipeline file may create a client after its executor was made."""
        return self._scheduler or schedulers.chosen(None)

    def _open_stores(self, location: Location, team_location: Location | None) -> list[Store]:
        own = Store(location)
        try:
            own.check_format(create=True)
        except OSError as error:
            self._warn(own.write_warning(error))
        if not team_location:
            return [own]
        team = Store(team_location, is_team=True)
        if not team.check_format(create=False):
            self._warn(team.outage or f"there is no cache at {team.location}, so only {own.location} is used")
        return [own, team]

    def survey(self, targets: Sequence[Lazy]) -> dict[Lazy, State]:
        self.last_survey = self._surveyor.survey(targets)
        return self.last_survey

    def task_for(self, call: StageCall) -> Task:
        return self._surveyor.task_for(call)

    def resolve(self, targets: Sequence[Lazy]) -> list[Any]:
        """Make sure that each target has a result, and return handles on those. Cached values are not read."""
        idle_rounds = 0
        pool = ProcessPool()
        try:
            while idle_rounds <= _MOST_IDLE_ROUNDS:
                progress = self._progress()
                if (results := self._run_round(targets, pool)) is not None:
                    return results
                idle_rounds = idle_rounds + 1 if self._progress() == progress else 0
        finally:
            pool.close()
            self.quota.enforce()
        raise CacheError("the stages' results keep going missing; try another cache, or --scheduler threads")

    def _progress(self) -> tuple[int, int]:
        return len(self._results), self._repairs.total()

    def _run_round(self, targets: Sequence[Lazy], pool: ProcessPool) -> list[State] | None:
        """Run all that can be run with what is known now. Returns the targets' results if they all have one."""
        try:
            states = self.survey(targets)
        except DamageError as damage:
            self._distrust(next(found for found in self._results.values() if found.key == damage.key), damage.reason)
            return None
        self._order |= {call._stage.__name__: None for call in states if isinstance(call, StageCall)}
        if not any(isinstance(states[target], Pending) for target in targets):
            return [states[target] for target in targets]
        pending = {state.digest: state for state in states.values() if isinstance(state, Pending)}
        startable = {digest: state for digest, state in pending.items() if state.can_start}
        try:
            if not startable:
                self._run_here(next(state for state in pending.values() if state.is_due))
            elif not self._hold_back(states):
                self._run(startable, pool)
        finally:
            hooks.end_round()
        return None

    def _hold_back(self, states: Mapping[Lazy, State]) -> bool:
        """Keep from the scheduler the tasks that must run alone in this thread. Returns whether there were any."""
        shares_memory = schedulers.shares_memory(self.scheduler)
        tasks = [state.task for state in states.values() if isinstance(state, Pending) and state.can_start]
        held_back = [task for task in tasks if task and task.must_run_in_caller(shares_memory)]
        for task in held_back:
            task.runs_in_caller = True
        return bool(held_back)

    def values(self, targets: Sequence[Lazy], writable: bool = True) -> list[Any]:
        """Arrays that need not be `writable` are not copied."""
        while True:  # `_distrust` gives up on an entry that stays damaged
            values = []
            for result in self.resolve(targets):
                try:
                    values.append(result.value(writable))
                except DamageError as damage:
                    self._distrust(result, damage.reason)
            if len(values) == len(targets):
                return values

    def location_of(self, target: Lazy) -> str:
        self.values([target])  # which verifies it, as zarr itself will not
        (result,) = self.resolve([target])
        if not getattr(result, "store", None) or not result.record["arrays"]:
            raise CacheError(f"{target} has no arrays in the cache that zarr can read; use .compute() for its value")
        if "chunks" in result.record:
            try:
                self.quota.add(self.catalogue.save_as_zarr(result))
            except OSError as error:
                raise CacheError(self.catalogue.stores[0].write_warning(error)) from None
        return f"{result.store.location.rstrip('/')}/{VALUES}/{result.digest}"

    def report(self) -> list[dict[str, Any]]:
        counts = (self.counts[name] for name in self._order if name in self.counts)
        return [count.as_dict() for count in counts if count.ran or count.cached]

    def _known(self, task: Task, key: str) -> ValueHandle | None:
        return self._results.get((key, None)) or self._results.get((key, task.survey))

    def _find(self, task: Task, key: str) -> ValueHandle | None:
        if not self._known(task, key) and not self.catalogue.verifies_hits:
            problems: list[str] = []
            if found := self.catalogue.find(key, problems):
                self._record(task, TaskOutcome.hit(found, key))
            for problem in problems:
                self._warn(problem)
        return self._known(task, key)

    def _count(self, task: Task) -> StageCount:
        return self.counts.setdefault(task.stage.__name__, StageCount(task.stage.__name__))

    def _note_problems_and_bytes(self, outcome: TaskOutcome) -> None:
        for problem in outcome.warnings:
            self._warn(problem)
        for damaged, reason in outcome.damaged:
            self._distrust(damaged, reason)
        self.quota.add(outcome.bytes_stored)

    def _record(self, task: Task, outcome: TaskOutcome) -> None:
        self._note_problems_and_bytes(outcome)
        result = outcome.result
        if not result or not outcome.key:
            return
        count = self._count(task)
        if self._known(task, outcome.key):
            if not outcome.ran:
                return
            # Of two tasks with one key, the one that found the other's result was heard from first.
            count.cached = max(0, count.cached - outcome.ran - outcome.cached)
            count.items_cached -= outcome.items_ran + outcome.items_cached
        count.ran += outcome.ran
        count.cached += outcome.cached
        count.items_ran += outcome.items_ran
        count.items_cached += outcome.items_cached
        count.seconds += outcome.seconds
        self._results[outcome.key, task.survey if result.record["observed"] else None] = result
        self.options_read.update(result.record["options"])

    def _distrust(self, result: ValueHandle, reason: str) -> None:
        if result.store is None:
            raise CacheError(f"a stage's result cannot be used, because {reason}")
        keys = [key for key, known in self._results.items() if known.key == result.key]
        if keys or "stage" not in result.record:  # otherwise another task has reported the same damage
            self._repairs[result.key] += 1
        if self._repairs[result.key] > _MOST_REPAIRS:
            raise CacheError(
                f"{reason}, even when it has just been written; all workers must share one cache, with room in it"
            )
        self.catalogue.distrusted.add((result.store.location, result.key))
        for key in keys:
            lost = self._results.pop(key)
            count = self.counts[lost.record["stage"]]
            count.cached = max(0, count.cached - lost.count)
            count.items_cached -= Counter(lost.record.get("item_counts"))
            self._warn(f"stage {count.name} will run again, because {reason}")

    def _warn(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            warnings.warn(printable(redacted(problem)), CacheWarning, stacklevel=2)

    def _run(self, pending: dict[str, Pending], pool: ProcessPool) -> None:
        scheduler = self.scheduler
        saver = _Saver()
        # Names are never reused, or a cluster would answer with what it remembers.
        suffix = secrets.token_hex(4)
        tasks = {digest: state.task for digest, state in pending.items() if state.task}
        names = {digest: f"{task.stage.__name__}-{digest[:32]}{suffix}" for digest, task in tasks.items()}
        graph: schedulers.Graph = {}
        for digest, task in tasks.items():
            inputs = pending[digest].inputs
            graph[names[digest]] = (
                replace(task, workers=pool, defer=saver.defer) if scheduler == schedulers.DEFAULT else task,
                *(names[state.digest] if isinstance(state, Pending) else state for state in inputs),
            )
            if not schedulers.shares_memory(scheduler):
                self._store_arguments([*inputs, *task.templates])
            self._count(task).tasks += 1

        def done(name: str, outcome: TaskOutcome) -> None:
            task = graph[name][0]
            self._record(task, outcome)
            self._count(task).tasks_done += 1
            self.on_progress()

        self.on_progress()
        try:
            schedulers.run(graph, scheduler, done)
        finally:
            if not isinstance(sys.exception(), KeyboardInterrupt):
                for report in saver.finish():
                    self._note_problems_and_bytes(report)

    def _run_here(self, state: Pending) -> None:
        assert state.task
        inputs = [given for given in state.inputs if not isinstance(given, Pending)]
        self._record(state.task, state.task(*inputs))

    def _store_arguments(self, arguments: Sequence[State]) -> None:
        """Large ones reach other processes through the store."""
        store = self.catalogue.stores[0]
        for argument in arguments:
            if not (isinstance(argument, ValueHandle) and argument.content and argument.is_large):
                continue
            is_stored = argument.store is store and not self._repairs[argument.key]
            if is_stored or "stage" in argument.record:
                continue
            argument.store = None
            with suppress(OSError):  # it then goes with the task instead
                argument.record |= write_value(store, argument.content, argument.record)
                argument.key = argument.digest
                argument.store = store
                self.quota.add(argument.record["bytes"])


_ambient: ContextVar[Executor | None] = ContextVar("executor", default=None)


@contextmanager
def using(executor: Executor) -> Iterator[None]:
    """Make this the executor for whatever is computed without naming a cache."""
    token = _ambient.set(executor)
    try:
        yield
    finally:
        _ambient.reset(token)


def executor_for(
    cache: Location | None,
    team_cache: Location | None = None,
    scheduler: schedulers.Scheduler | None = None,
    verify_hits: bool = False,
) -> Executor:
    if options.current_scope().in_stage:
        raise CacheError("a stage cannot compute an artifact itself; pass the artifact to the stage as an argument")
    if (ambient := _ambient.get()) and not (cache or team_cache or scheduler or verify_hits):
        return ambient
    return Executor(cache, team_cache, scheduler, verify_hits=verify_hits)
