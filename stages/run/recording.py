"""A build and its run as a `Profile`. This is no stage: it reads the stages' values when the profile is first used."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ipuflow.cache.artifacts import Artifact
from ipuflow.cache.executor import Executor
from ipuflow.compiler.memory.misfit import DoesNotFitError, Misfit
from ipuflow.graph.graph import Snapshot
from ipuflow.profile import Profile

if TYPE_CHECKING:
    from ipuflow.profile.recording import Recording


def run_profile(executor: Executor, stages: Mapping[str, list[Artifact]], snapshot: Snapshot | None) -> Profile:
    """A tile program has no snapshot."""
    (timeline,), report = executor.values(stages["profile"]), executor.report()

    def record() -> "Recording":
        from ipuflow.profile.gathering import of_run

        return of_run(snapshot, timeline, lambda stage: executor.values(stages.get(stage, [])), report)

    return Profile(record)


def with_profile(error: DoesNotFitError, misfit: Misfit, snapshot: Snapshot | None, tiles: int) -> DoesNotFitError:
    message = str(error)

    def record() -> "Recording":
        from ipuflow.profile.gathering import of_misfit

        return of_misfit(snapshot, tiles, misfit, message)

    error.profile = Profile(record)
    return error
