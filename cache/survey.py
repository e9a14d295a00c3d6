"""What is known of some artifacts without running anything: which are cached, and what would make the rest."""

import abc
import functools
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ipuflow.cache.catalogue import Catalogue
from ipuflow.cache.definition import StageDefinition
from ipuflow.cache.keys.fingerprint import KNOWN_CLASSES
from ipuflow.cache.problems import UnhashableError
from ipuflow.cache.results import ValueHandle, is_live, literal
from ipuflow.cache.task import Input, Task


@dataclass(eq=False)
class Pending:
    """A result that is not known yet. With no task, it waits for a choice between candidates."""

    digest: str  # stands in for the result's, so that identical work has one name
    task: Task | None = None
    inputs: Sequence["State"] = ()
    can_start: bool = False  # on the scheduler, in this round
    is_due: bool = False  # it must run in the caller's thread, and it has its inputs


State: TypeAlias = Input | Pending


class Lazy(abc.ABC):
    """All that the executor knows of an artifact."""

    @functools.cached_property
    def _token(self) -> str:
        """Its name for Dask. What a stage reads is not known yet, so two that look alike may differ."""
        return secrets.token_hex(16)

    def _needs(self, states: Mapping["Lazy", State]) -> Sequence["Lazy"]:
        """What must be surveyed first. That may depend on the states that are known so far."""
        return ()

    @abc.abstractmethod
    def _state(self, surveyor: "Surveyor", inputs: list[State]) -> State:
        """`inputs` are the states of what it needs."""


class StageCall(Lazy):
    """A stage with its arguments. `_part` numbers it among the calls that share one job."""

    _stage: StageDefinition
    _part: int | None
    _source: str  # the user's line
    _arguments: dict[str, tuple[Any, list[Any]]]  # by name: the value with holes, and the artifacts that go in those

    @property
    def _inputs(self) -> list[Any]:
        return [artifact for _, artifacts in self._arguments.values() for artifact in artifacts]

    def _needs(self, states: Mapping[Lazy, State]) -> Sequence[Lazy]:
        return self._inputs

    def _state(self, surveyor: "Surveyor", inputs: list[State]) -> State:
        if rejection := next(filter(is_rejection, inputs), None):
            return rejection
        task = surveyor.task_for(self)
        key = task.key([state.digest for state in inputs])
        awaited = [state for state in inputs if isinstance(state, Pending)]
        if not awaited and (found := surveyor.find(task, key)):
            return found
        if task.runs_in_caller or any(map(is_live, inputs)):
            return Pending(key, task, inputs, is_due=not awaited)
        return Pending(key, task, inputs, can_start=all(state.can_start for state in awaited))


class Surveyor:
    """An artifact is hashed when it is first met, so that it has one value for as long as its executor lasts."""

    def __init__(self, catalogue: Catalogue, find: Callable[[Task, str], ValueHandle | None]) -> None:
        self.find = find
        self.snapshots: dict[Lazy, Input] = {}
        self._catalogue = catalogue
        self._code_digests: dict[StageDefinition, str] = {}
        self._tasks: dict[StageCall, Task] = {}
        self._surveys = 0

    def survey(self, targets: Sequence[Lazy]) -> dict[Lazy, State]:
        """The state of each target and of all that it needs, with producers before consumers."""
        states: dict[Lazy, State] = {}
        stack = list(reversed(targets))
        self._surveys += 1
        self._code_digests.clear()  # globals may have changed since the last survey
        while stack:
            needs = stack[-1]._needs(states)
            if missing := [needed for needed in needs if needed not in states]:
                stack += reversed(missing)
            elif (artifact := stack.pop()) not in states:
                states[artifact] = artifact._state(self, [states[needed] for needed in needs])
        return states

    def task_for(self, call: StageCall) -> Task:
        if call not in self._tasks:
            try:
                self._tasks[call] = self._new_task(call)
            except UnhashableError as error:
                raise UnhashableError(f"{call._source}: {error}") from None
        return self._tasks[call]

    def _new_task(self, call: StageCall) -> Task:
        stage = call._stage
        if stage not in self._code_digests:
            self._code_digests[stage] = stage._code_digest()
        arguments = {
            name: (literal(template, f'argument "{name}" of stage {stage.__name__}'), len(artifacts))
            for name, (template, artifacts) in call._arguments.items()
        }
        return Task(
            stage,
            call._part,
            self._code_digests[stage],
            arguments,
            call._source,
            self._catalogue,
            classes={} if stage._is_ours else dict(KNOWN_CLASSES),
            survey=self._surveys,
        )


def is_rejection(state: State | None) -> bool:
    return isinstance(state, ValueHandle) and state.is_rejection
