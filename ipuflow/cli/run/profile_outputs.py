"""The profiles that `ipuflow run --out` writes."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ipuflow.base.errors import Error
from ipuflow.cache.executor import Executor
from ipuflow.cache.survey import Pending
from ipuflow.cli.run.script import Job, Script
from ipuflow.compiler.memory.misfit import DoesNotFitError
from ipuflow.profile import Profile
from ipuflow.stages.sweep import SweepResult, figures_of


def write_profiles(
    script: Script, jobs: list[Job], out: Path, folders: dict[str | None, Path], results: dict[str | None, Any]
) -> None:
    """Of each job that has run, or that does not fit. `results` are the figures of all jobs, or of none."""
    points = []
    for job in jobs:
        if profile := _profile_of(script.executor, job):
            title = script.path.name + ("" if job.name is None else f": {job.name}")
            _write(profile, title, script.executor, folders[job.name])
            if job.name is not None and job.name in results:
                points.append((_options(job.name), figures_of(results[job.name], results[job.name]["check"]), profile))
    for table in ("results", "operations") if points else ():
        SweepResult(points).write(out / f"{table}.csv", table)


def _profile_of(executor: Executor, job: Job) -> Profile | None:
    if not job.pipeline or not job.stages:
        return None
    furthest = job.stages.get("profile", list(job.stages.values())[-1])[0]
    try:
        is_ready = not isinstance(executor.survey([furthest])[furthest], Pending)
    except DoesNotFitError as error:
        profile: Profile | None = error.profile
        return profile
    except Error:
        return None
    return job.pipeline._profile(executor, job.stages) if is_ready and "profile" in job.stages else None


def _write(profile: Profile, title: str, executor: Executor, folder: Path) -> None:
    """The stages' hits and times differ from run to run, so they go in the report and not in the profile itself."""
    from ipuflow.profile.gathering import stage_table

    recording = replace(profile._recording, name=title)
    for name, stages in (("profile.capnp", []), ("profile.html", executor.report())):
        Profile._of(replace(recording, details=recording.details.replacing(stage_table(stages)))).write(folder / name)


def _options(key: str) -> dict[str, str]:
    """A sweep's keys are such as tiles=4,partials=float16. A value may hold commas too."""
    before, *parts = re.split(r"(?:^|,)\s*([^\W\d]\w*)=", key)
    return {"name": key} if before or not parts else dict(zip(parts[::2], parts[1::2], strict=True))
