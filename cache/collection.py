"""Artifacts as Dask collections: a graph, with a task for each stage, that any of Dask's schedulers can run."""

import contextlib
import secrets
import threading
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ipuflow.base.redaction import redacted
from ipuflow.base.text import printable
from ipuflow.cache import schedulers
from ipuflow.cache.executor import Executor, executor_for
from ipuflow.cache.keys import hooks
from ipuflow.cache.problems import CacheWarning, DamageError
from ipuflow.cache.results import ValueHandle
from ipuflow.cache.storage.quota import Quota
from ipuflow.cache.survey import Lazy, StageCall, State, is_rejection
from ipuflow.cache.task import Input, Task, TaskOutcome
from ipuflow.cache.values import text_digest

_global_generators = threading.Lock()  # stages that use them take turns


def value_key(artifact: Lazy) -> str:
    return f"value-{artifact._token}"


def dask_graph(target: Lazy) -> schedulers.Graph:
    """The graphs of two collections have the same names for the tasks that they have in common."""
    executor = executor_for(None)
    states = executor.survey([target])
    locations = [store.location for store in executor.catalogue.stores]
    names = _task_names(states, executor, locations)
    graph: schedulers.Graph = {}
    pending = [target]
    while pending:
        artifact = pending.pop()
        if artifact not in names or names[artifact] in graph:
            continue
        needs = artifact._needs(states)
        inputs = [names.get(needed) or states[needed] for needed in needs]
        if isinstance(artifact, StageCall):
            graph[names[artifact]] = (_StageTask(executor.task_for(artifact), executor.quota), *inputs)
        else:
            graph[names[artifact]] = (_chosen, *inputs)
        pending += needs
    last = _ValueTask(target, locations, executor.catalogue.settings)
    graph[value_key(target)] = (last, names.get(target) or states[target])
    return graph


def persisted(graph: Mapping[str, Any], key: str, rename: Mapping[str, str] | None = None) -> Any:
    from dask.delayed import Delayed

    return Delayed((rename or {}).get(key, key), graph)  # type: ignore[no-untyped-call]


def _task_names(states: Mapping[Lazy, State], executor: Executor, locations: list[str]) -> dict[Lazy, str]:
    """A value or a file that is given has none. `states` has producers before their consumers.

    Our own stages are named by their arguments. The user's code may read what no argument shows, and a cluster would
    answer with what it remembers, so a task that runs any is named after its artifact.
    """
    names: dict[Lazy, str] = {}
    for artifact in states:
        needs = artifact._needs(states)
        inputs = [names.get(needed) or states[needed].digest for needed in needs]
        if isinstance(artifact, StageCall):
            task = executor.task_for(artifact)
            given = [states[needed] for needed in needs if needed not in names]
            has_user_code = any(getattr(value, "has_user_code", False) for value in (*task.templates, *given))
            is_pure = task.stage._is_ours and not has_user_code
            token = text_digest(task.key(inputs), locations)[:32] if is_pure else artifact._token
            names[artifact] = f"{task.stage.__name__}-{token}"
        elif needs:
            names[artifact] = f"accept-{text_digest(inputs)[:32]}"
    return names


class _SentWithUserCode:
    """Workers get the user's modules as they were hashed, as they do from our own executor."""

    def __dask_tokenize__(self) -> str:
        return secrets.token_hex(16)

    def __reduce__(self) -> Any:
        import cloudpickle

        with schedulers.shipping_user_code():
            return _received, (type(self), cloudpickle.dumps(tuple(vars(self).values())))


def _received(cls: type, fields: bytes) -> Any:
    import cloudpickle

    return cls(*cloudpickle.loads(fields))


@dataclass(eq=False, repr=False)
class _StageTask(_SentWithUserCode):
    task: Task
    quota: Quota

    def __call__(self, *inputs: TaskOutcome | Input) -> TaskOutcome:
        takes_turns = self.task.must_run_in_caller(shares_memory=True)
        try:
            with _global_generators if takes_turns else contextlib.nullcontext():
                outcome = self.task(*inputs)
        finally:
            hooks.end_round()
        for problem in outcome.warnings:
            warnings.warn(printable(redacted(problem)), CacheWarning, stacklevel=1)
        self.quota.add(outcome.bytes_stored)
        self.quota.enforce()
        return outcome

    def __repr__(self) -> str:
        return self.task.stage.__name__


def _result_of(given: TaskOutcome | Input) -> Input | None:
    return given.result if isinstance(given, TaskOutcome) else given


def _chosen(*inputs: TaskOutcome | Input) -> TaskOutcome | Input:
    """The last of a candidate's tests and value, unless one of them is a rejection or is missing."""
    failed = [given for given in inputs if (result := _result_of(given)) is None or is_rejection(result)]
    return failed[0] if failed else inputs[-1]


@dataclass(eq=False, repr=False)
class _ValueTask(_SentWithUserCode):
    """A graph cannot grow, so after damage or a rejected candidate an executor finishes the work in this task."""

    artifact: Lazy
    locations: list[str]  # of the store, and of the team's if there is one
    settings: Mapping[str, str]

    def __call__(self, given: TaskOutcome | Input) -> Any:
        result = _result_of(given)
        if result is not None and not (isinstance(result, ValueHandle) and result.is_rejection):
            with contextlib.suppress(DamageError):
                return result.value(writable=True)
        cache, *team_caches = self.locations
        return Executor(cache, next(iter(team_caches), None), "sync", self.settings).values([self.artifact])[0]

    def __repr__(self) -> str:
        return "value"
