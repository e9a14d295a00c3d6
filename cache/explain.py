"""Why stages will or may run, without running any."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ipuflow.cache.executor import Executor
from ipuflow.cache.keys.reads import Read
from ipuflow.cache.survey import Lazy, Pending, StageCall, State
from ipuflow.cache.task import Task

_MOST_NAMED = 6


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


def forecast(
    executor: Executor, targets: Sequence[Lazy], within: Mapping[str, list[str]] | None = None
) -> list[Forecast]:
    """`within` names, for the digest of an argument, the parts of it that have changed."""
    states = executor.survey(targets)
    forecasts: dict[str, Forecast] = {}
    seen: set[tuple[str, int | None, str]] = set()
    for artifact, state in states.items():
        needs = artifact._needs(states)
        # A rejection passes through the stages after it, which do not run.
        if not isinstance(artifact, StageCall) or any(states[needed] is state for needed in needs):
            continue
        name = artifact._stage.__name__
        entry = forecasts.setdefault(name, Forecast(name))
        producers = [_producer(needed, states) for needed in needs]
        entry.needs |= _stage_names(producers)
        if (name, artifact._part, state.digest) in seen:
            continue
        seen.add((name, artifact._part, state.digest))
        if not isinstance(state, Pending):
            entry.cached += 1
            continue
        assert state.task
        awaited = [maker for maker, given in zip(producers, state.inputs, strict=True) if isinstance(given, Pending)]
        reason = _difference(state.task, state.inputs, within or {})
        if awaited and not reason:
            entry.may_run += 1
            makers = _listed(list(_stage_names(awaited)) or ["an earlier stage"], "or")
            entry.reasons[f"if the result of {makers} changes"] = None
        else:
            entry.will_run += 1
            entry.reasons[reason or "its result is no longer in the cache"] = None
    return list(forecasts.values())


def _stage_names(artifacts: Sequence[Lazy]) -> dict[str, None]:
    return {call._stage.__name__: None for call in artifacts if isinstance(call, StageCall)}


def _producer(artifact: Lazy, states: dict[Lazy, State]) -> Lazy:
    """Look through a choice between candidates, to the one that is current."""
    while not isinstance(artifact, StageCall) and (needs := artifact._needs(states)):
        artifact = needs[-1]
    return artifact


def _difference(task: Task, inputs: Sequence[State], within: Mapping[str, list[str]]) -> str:
    """How the known ingredients, and what the stage read, differ from those of the most similar recent run."""
    ingredients = task.ingredients([state.digest for state in inputs])
    # An ingredient is unknown if it depends on what a pending input turns out to be.
    blanked = task.ingredients(["" if isinstance(state, Pending) else state.digest for state in inputs])
    known = {name: digest for name, digest in ingredients.items() if blanked[name] == digest}
    digest_now = functools.cache(lambda read: read.digest(task.catalogue.settings))
    differences = []
    for run in task.catalogue.recent(task.stage.__name__, task.part):
        reads = {Read(kind, name): digest for kind, name, digest in run.get("reads", ())}
        changed = [name for name, digest in known.items() if digest != run["ingredients"].get(name)]
        differences.append(changed + [str(read) for read, digest in reads.items() if digest_now(read) != digest])
    if not differences:
        return "it has never run with this cache"
    closest = [part for name in min(differences, key=len) for part in within.get(known.get(name, "")) or [name]]
    if len(closest) > _MOST_NAMED:
        closest[_MOST_NAMED:] = ["more"]
    return f"{_listed(closest, 'and')} changed" if closest else ""


def _listed(names: list[str], conjunction: str) -> str:
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last
