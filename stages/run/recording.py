"""A build and its run as a `Profile`, and as a line of its history. Neither is a stage.

Every run imports this module, so it does no more than it must: a profile reads the stages' values when it is first
used, and a run that is the same as the last adds nothing to the history.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ipuflow.cache.artifacts import Artifact
from ipuflow.cache.executor import Executor
from ipuflow.cache.problems import DamageError
from ipuflow.cache.storage.store import RECENT, Record, Store
from ipuflow.cache.values import text_digest
from ipuflow.compiler.memory.out_of_memory import DoesNotFitError, OutOfMemory
from ipuflow.ir.traced import TracedGraph
from ipuflow.passes.names import names_of, with_names
from ipuflow.profile import Profile

if TYPE_CHECKING:
    from ipuflow.profile.recording import Recording

Stages: TypeAlias = Mapping[str, list[Artifact]]

HISTORY_FORMAT = 1


class Subject(NamedTuple):
    """Whose history a run belongs to."""

    file: Path  # that made the pipeline
    name: str  # its key in a dict or a sweep, or else the names of its inputs

    @property
    def note(self) -> str:
        return f"{history_prefix(self.file)}{text_digest(self.name)[:16]}-0"


def history_prefix(file: Path) -> str:
    return f"history_{text_digest(str(file.resolve()))[:24]}_"


def read_note(store: Store, name: str) -> Record | None:
    try:
        return store.read_record(RECENT, name)
    except DamageError:
        return None


def fingerprint_if_new(executor: Executor, subject: Subject, stages: Stages) -> str | None:
    """Of the run that the executor has just looked at; or None, if it is not to be added to the history."""
    fingerprint = text_digest([executor.last_survey[last].digest for last in (*stages["package"], *stages["load"])])
    record = read_note(executor.catalogue.stores[0], subject.note)
    # What a later release has written is left as it is.
    if record and (record["format"] != HISTORY_FORMAT or record["runs"][-1]["fingerprint"] == fingerprint):
        return None
    return fingerprint


def run_profile(executor: Executor, stages: Stages, traced: TracedGraph | None) -> Profile:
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
