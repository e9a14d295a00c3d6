"""What is known of some artifacts without running anything: which are cached, and what would make the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ipuflow.cache.artifacts import Application, Artifact, File, FirstAccepted, Given, Stage
from ipuflow.cache.fingerprint import KNOWN_CLASSES
from ipuflow.cache.lookup import Catalogue
from ipuflow.cache.problems import UnhashableError
from ipuflow.cache.results import Result, is_live, literal
from ipuflow.cache.task import Input, Task
from ipuflow.cache.values import text_digest


@dataclass(eq=False)
class Pending:
    """A result that is not known yet. With no task, it waits for a choice between candidates."""

    digest: str  # stands in for the result's, so that identical work has one name
    task: Task | None = None
    inputs: Sequence["State"] = ()
    can_start: bool = False  # in this round
    is_due: bool = False  # it is live, so no scheduler starts it, and it has its inputs


State: TypeAlias = Input | Pending


class Surveyor:
    """An artifact is hashed when it is first met, so that it has one value for as long as its executor lasts."""

    def __init__(self, catalogue: Catalogue, find: Callable[[Task, str], Result | None]) -> None:
        self.catalogue, self.find = catalogue, find
        self.code: dict[Stage, str] = {}
        self.tasks: dict[Application, Task] = {}
        self.files: dict[File, Input] = {}

    def survey(self, targets: Sequence[Artifact]) -> dict[Artifact, State]:
        """The state of each target and of all that it needs, with producers before consumers."""
        states: dict[Artifact, State] = {}
        stack = list(reversed(targets))
        self.code.clear()  # globals may have changed since the last survey
        while stack:
            needs = self.needs(stack[-1], states)
            if missing := [each for each in needs if each not in states]:
                stack += reversed(missing)
            elif (artifact := stack.pop()) not in states:
                states[artifact] = self._examine(artifact, [states[each] for each in needs])
        return states

    @staticmethod
    def needs(artifact: Artifact, states: dict[Artifact, State]) -> list[Artifact]:
        if isinstance(artifact, Application):
            return artifact._inputs
        if isinstance(artifact, FirstAccepted):
            rejections = []
            for tests, value in artifact._candidates:
                if (rejection := next((test for test in tests if _is_rejection(states.get(test))), None)) is None:
                    return [*tests, value] if all(test in states for test in tests) else tests
                rejections.append(rejection)
            return rejections
        return []

    def _examine(self, artifact: Artifact, inputs: list[State]) -> State:
        if isinstance(artifact, Given):
            return artifact._result
        if isinstance(artifact, File):
            if artifact not in self.files:
                self.files[artifact] = artifact._snapshot()
            return self.files[artifact]
        if isinstance(artifact, FirstAccepted):
            if _is_rejection(inputs[0]):
                raise artifact._complaint([each.value(writable=False) for each in inputs if isinstance(each, Result)])
            is_open = any(isinstance(test, Pending) for test in inputs[:-1])
            return Pending(text_digest([each.digest for each in inputs])) if is_open else inputs[-1]

        assert isinstance(artifact, Application)
        if rejection := next(filter(_is_rejection, inputs), None):
            return rejection
        task = self._task(artifact)
        key, waiting = (
            task.key([each.digest for each in inputs]),
            [each for each in inputs if isinstance(each, Pending)],
        )
        found = None if waiting else self.find(task, key)
        if any(map(is_live, inputs)):
            return found or Pending(key, task, inputs, is_due=not waiting)
        return found or Pending(key, task, inputs, all(each.can_start for each in waiting))

    def _task(self, artifact: Application) -> Task:
        stage = artifact._stage
        if artifact not in self.tasks:
            try:
                if stage not in self.code:
                    self.code[stage] = stage._code_digest()
                arguments = {
                    name: (literal(template, f'argument "{name}" of stage {stage.__name__}'), len(holes))
                    for name, (template, holes) in artifact._arguments.items()
                }
            except UnhashableError as error:
                raise UnhashableError(f"{artifact._source}: {error}") from None
            classes = {} if stage._is_ours else dict(KNOWN_CLASSES)
            self.tasks[artifact] = Task(
                stage, artifact._part, self.code[stage], arguments, artifact._source, self.catalogue, classes
            )
        return self.tasks[artifact]


def _is_rejection(state: State | None) -> bool:
    return isinstance(state, Result) and state.is_rejection
