"""Evaluating artifacts. Hits are found here, from small records alone; Dask is given only what is missing."""

import os
import secrets
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ipuflow.base.arguments import path_of
from ipuflow.cache import options, schedulers
from ipuflow.cache.artifacts import Application, Artifact
from ipuflow.cache.lookup import Catalogue
from ipuflow.cache.problems import CacheError, CacheWarning, DamageError
from ipuflow.cache.results import Result
from ipuflow.cache.store import VALUES, Store, default_location
from ipuflow.cache.survey import Pending, State, Surveyor
from ipuflow.cache.task import Outcome, Task

_MOST_REPAIRS = 5  # of one entry

Location = str | os.PathLike[str]


@dataclass
class StageCount:
    name: str
    ran: int = 0
    cached: int = 0
    seconds: float = 0.0
    tasks: int = 0  # given to the scheduler
    tasks_done: int = 0


class Executor:
    def __init__(
        self,
        cache: Location | None = None,
        team_cache: Location | None = None,
        scheduler: str | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        for what, location in (("cache", cache), ("team_cache", team_cache)):
            if location is not None:
                path_of(what, location, "give a folder or an fsspec URL")
        self.scheduler = scheduler or schedulers.DEFAULT
        schedulers.check_name(self.scheduler)
        self.counts: dict[str, StageCount] = {}
        self.options_read: set[str] = set()
        self.on_progress: Callable[[], None] = lambda: None
        self._results: dict[str, Result] = {}
        self._order: dict[str, None] = {}  # of the stages, as data flows
        self._warned: set[str] = set()
        self._repairs: Counter[str] = Counter()

        stores = [Store(cache or default_location())]
        try:
            stores[0].check_format(create=True)
        except OSError as error:
            self._warn(stores[0].write_warning(error))
        if shared := team_cache or os.environ.get("IPUFLOW_TEAM_CACHE"):
            stores.append(Store(shared))
            if not stores[1].check_format(create=False):
                self._warn(f"there is no cache at {shared}, so only {stores[0].location} is used")
        self.catalogue = Catalogue(stores, options.current_scope().settings if settings is None else settings)
        self._surveyor = Surveyor(self.catalogue, self._find)

    def survey(self, targets: Sequence[Artifact]) -> dict[Artifact, State]:
        return self._surveyor.survey(targets)

    def resolve(self, targets: Sequence[Artifact]) -> list[Any]:
        """Make sure that each target has a result, and return handles on those. Cached values are not read."""
        while True:
            try:
                states = self.survey(targets)
            except DamageError as damage:
                self._distrust(next(each for each in self._results.values() if each.key == damage.key), damage.reason)
                continue
            self._order |= {each._stage.__name__: None for each in states if isinstance(each, Application)}
            if not any(isinstance(states[target], Pending) for target in targets):
                return [states[target] for target in targets]
            pending = {state.digest: state for state in states.values() if isinstance(state, Pending)}
            if startable := {digest: state for digest, state in pending.items() if state.can_start}:
                self._run(startable)
            else:
                self._run_here(next(state for state in pending.values() if state.is_due))

    def values(self, targets: Sequence[Artifact]) -> list[Any]:
        while True:
            values = []
            for result in self.resolve(targets):
                try:
                    values.append(result.value(writable=True))
                except DamageError as damage:
                    self._distrust(result, damage.reason)
            if len(values) == len(targets):
                return values

    def location_of(self, target: Artifact) -> str:
        self.values([target])  # which verifies it, as zarr itself will not
        (result,) = self.resolve([target])
        if not getattr(result, "store", None) or not result.record["files"]:
            raise CacheError(f"{target} has no arrays in the cache; use .compute() for its value")
        return f"{result.store.location.rstrip('/')}/{VALUES}/{result.digest}"

    def report(self) -> list[dict[str, Any]]:
        counts = (self.counts[name] for name in self._order if name in self.counts)
        return [
            {"name": each.name, "ran": each.ran, "cached": each.cached, "seconds": round(each.seconds, 3)}
            for each in counts
            if each.ran or each.cached
        ]

    def _find(self, task: Task, key: str) -> Result | None:
        if key not in self._results:
            problems: list[str] = []
            if found := self.catalogue.find(key, problems):
                self._record(task, Outcome.hit(found, key))
            for problem in problems:
                self._warn(problem)
        return self._results.get(key)

    def _count(self, task: Task) -> StageCount:
        return self.counts.setdefault(task.stage.__name__, StageCount(task.stage.__name__))

    def _record(self, task: Task, outcome: Outcome) -> None:
        for problem in outcome.warnings:
            self._warn(problem)
        for result, reason in outcome.damaged:
            self._distrust(result, reason)
        # Of two tasks with one key, the one that found the other's result may be heard from first.
        if outcome.result and outcome.key and (outcome.key not in self._results or outcome.ran):
            count = self._count(task)
            count.cached -= (outcome.ran + outcome.cached) * (outcome.key in self._results)
            count.ran, count.cached = count.ran + outcome.ran, count.cached + outcome.cached
            count.seconds += outcome.seconds
            self._results[outcome.key] = outcome.result
            self.options_read.update(outcome.result.record["options"])

    def _distrust(self, result: Result, reason: str) -> None:
        if result.store is None:
            raise CacheError(f"a stage's result cannot be used, because {reason}")
        keys = [key for key, each in self._results.items() if each.key == result.key]
        self._repairs[result.key] += bool(keys) or "stage" not in result.record
        if self._repairs[result.key] > _MOST_REPAIRS:
            raise CacheError(
                f"{reason}, even when it has just been written; all workers must share one cache, with room in it"
            )
        self.catalogue.distrusted.add((result.store.location, result.key))
        for key in keys:
            record = self._results.pop(key).record
            count = self.counts[record["stage"]]
            count.cached = max(0, count.cached - len(record.get("items", [None])))
            self._warn(f"stage {count.name} will run again, because {reason}")

    def _warn(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            warnings.warn(problem, CacheWarning, stacklevel=2)

    def _run(self, pending: dict[str, Pending]) -> None:
        # Names are never reused, or a cluster would answer with what it remembers.
        suffix = secrets.token_hex(4)
        tasks = {digest: state.task for digest, state in pending.items() if state.task}
        names = {digest: f"{task.stage.__name__}-{digest[:32]}{suffix}" for digest, task in tasks.items()}
        graph: schedulers.Graph = {}
        for digest, task in tasks.items():
            inputs = pending[digest].inputs
            graph[names[digest]] = (
                task,
                *(names[each.digest] if isinstance(each, Pending) else each for each in inputs),
            )
            if not schedulers.shares_memory(self.scheduler):
                self._store_arguments([*inputs, *(template for template, _ in task.arguments.values())])
            self._count(task).tasks += 1

        def done(name: str, outcome: Outcome) -> None:
            self._record(graph[name][0], outcome)
            self._count(graph[name][0]).tasks_done += 1
            self.on_progress()

        self.on_progress()
        schedulers.run(graph, self.scheduler, done)

    def _run_here(self, state: Pending) -> None:
        assert state.task
        self._record(state.task, state.task(*(each for each in state.inputs if not isinstance(each, Pending))))

    def _store_arguments(self, arguments: Sequence[State]) -> None:
        """Large ones reach other processes through the store."""
        store = self.catalogue.stores[0]
        for each in arguments:
            if not (isinstance(each, Result) and each.content and each.is_large) or "stage" in each.record:
                continue
            if each.store is not store or self._repairs[each.key]:
                each.store = None
                with suppress(OSError):  # it then goes with the task instead
                    each.record |= store.write_value(each.content, each.record)
                    each.key, each.store = each.digest, store


_ambient: ContextVar[Executor | None] = ContextVar("executor", default=None)


@contextmanager
def using(executor: Executor) -> Iterator[None]:
    """Make this the executor for whatever is computed without naming a cache."""
    token = _ambient.set(executor)
    try:
        yield
    finally:
        _ambient.reset(token)


def executor_for(cache: Location | None, team_cache: Location | None = None, scheduler: str | None = None) -> Executor:
    if options.current_scope().in_stage:
        raise CacheError("a stage cannot compute an artifact itself; pass the artifact to the stage as an argument")
    ambient = _ambient.get()
    return ambient if ambient and not (cache or team_cache or scheduler) else Executor(cache, team_cache, scheduler)
