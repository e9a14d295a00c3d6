"""Why stages will or may run, without running any."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ipuflow.cache.artifacts import Application, Artifact
from ipuflow.cache.executor import Executor
from ipuflow.cache.survey import Pending, State, Surveyor
from ipuflow.cache.task import Task


@dataclass
class Forecast:
    """For all the applications of one stage."""

    name: str
    will_run: int = 0
    may_run: int = 0  # only if an input turns out to have changed
    cached: int = 0
    reasons: dict[str, None] = field(default_factory=dict)
    needs: dict[str, None] = field(default_factory=dict)  # the stages that feed it

    @property
    def status(self) -> str:
        return "will run" if self.will_run else "may run" if self.may_run else "cached"


def forecast(executor: Executor, targets: Sequence[Artifact]) -> list[Forecast]:
    states = executor.survey(targets)
    forecasts: dict[str, Forecast] = {}
    seen: set[tuple[str, int | None, str]] = set()
    for artifact, state in states.items():
        needs = Surveyor.needs(artifact, states)
        # A rejection passes through the stages after it, which do not run.
        if not isinstance(artifact, Application) or any(states[each] is state for each in needs):
            continue
        name = artifact._stage.__name__
        entry = forecasts.setdefault(name, Forecast(name))
        producers = [_producer(each, states) for each in needs]
        entry.needs |= {each._stage.__name__: None for each in producers if isinstance(each, Application)}
        if (name, artifact._part, state.digest) in seen:
            continue
        seen.add((name, artifact._part, state.digest))
        if not isinstance(state, Pending):
            entry.cached += 1
            continue
        assert state.task
        awaited = [each for each, input_ in zip(producers, state.inputs, strict=True) if isinstance(input_, Pending)]
        reason = _difference(state.task, state.inputs)
        if awaited and not reason:
            entry.may_run += 1
            names = dict.fromkeys(each._stage.__name__ for each in awaited if isinstance(each, Application))
            entry.reasons[f"if the result of {' or '.join(names) or 'an earlier stage'} changes"] = None
        else:
            entry.will_run += 1
            entry.reasons[reason or "its result is no longer in the cache"] = None
    return list(forecasts.values())


def _producer(artifact: Artifact, states: dict[Artifact, State]) -> Artifact:
    """Look through a choice between candidates, to the one that is current."""
    while not isinstance(artifact, Application) and (needs := Surveyor.needs(artifact, states)):
        artifact = needs[-1]
    return artifact


def _difference(task: Task, inputs: Sequence[State]) -> str:
    """How the known ingredients differ from those of the most similar recent run."""
    ingredients = task.ingredients([each.digest for each in inputs])
    # An ingredient is unknown if it depends on what a pending input turns out to be.
    blanked = task.ingredients(["" if isinstance(each, Pending) else each.digest for each in inputs])
    known = {name: digest for name, digest in ingredients.items() if blanked[name] == digest}
    known |= {f"option {name}": repr(setting) for name, setting in task.catalogue.settings.items()}
    differences = [
        [
            name
            for name in {**ingredients, **run["ingredients"]}
            if (name in known or name.startswith("option ")) and known.get(name, "None") != run["ingredients"].get(name)
        ]
        for run in task.catalogue.recent(task.stage.__name__, task.part)
    ]
    if not differences:
        return "it has never run with this cache"
    closest = min(differences, key=len)
    return f"{' and '.join(closest)} changed" if closest else ""
