"""A build and its run as a `Profile`. This is no stage: it reads the stages' values when the profile is first used."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ipuflow.cache.artifacts import Artifact
from ipuflow.cache.executor import Executor
from ipuflow.compiler.memory.out_of_memory import DoesNotFitError, OutOfMemory
from ipuflow.ir.traced import TracedGraph
from ipuflow.passes.names import names_of, with_names
from ipuflow.profile import Profile

if TYPE_CHECKING:
    from ipuflow.profile.recording import Recording


def run_profile(executor: Executor, stages: Mapping[str, list[Artifact]], traced: TracedGraph | None) -> Profile:
    """A tile program has no graph."""
    (timeline,), report = executor.values(stages["profile"]), executor.report()
    names = names_of(traced.computation) if traced else ()

    def value_of(stage: str) -> Any:
        (value,) = executor.values(stages[stage])
        return with_names(value, names) if stage in ("optimize", "lower") else value

    def record() -> "Recording":
        from ipuflow.profile.gathering import of_run

        return of_run(traced, with_names(timeline, names), value_of, report)

    return Profile(record)


def with_profile(
    error: DoesNotFitError, rejection: OutOfMemory, traced: TracedGraph | None, tiles: int
) -> DoesNotFitError:
    message = str(error)

    def record() -> "Recording":
        from ipuflow.profile.gathering import of_rejection

        return of_rejection(traced, tiles, rejection, message)

    error.profile = Profile(record)
    return error
