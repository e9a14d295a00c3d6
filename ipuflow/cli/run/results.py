"""What `ipuflow run --out` writes for the entries of a file's `pipeline`."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from ipuflow.base.errors import Error
from ipuflow.cache.artifacts import Artifact
from ipuflow.cache.survey import Pending
from ipuflow.cli.run.array_files import write_arrays
from ipuflow.cli.run.file_names import BYTES, CARD_SET, OUTPUTS, PACKAGE, PARAMETERS, PROFILE, REPORT, SWEEP_TABLES
from ipuflow.cli.run.out_folder import OutFolder
from ipuflow.cli.run.script import Job, Script, ScriptError
from ipuflow.compiler.memory.out_of_memory import DoesNotFitError
from ipuflow.profile import Profile
from ipuflow.stages.sweep import SweepResult, figures_of

_FILES_OF_STAGE = {
    "package": (PACKAGE, PARAMETERS),
    "load": (OUTPUTS,),
    "profile": (PROFILE, REPORT),
    "value": (OUTPUTS, BYTES),
}


class ResultFiles:
    """Make this before the build, so that a folder that cannot be written is refused at once."""

    def __init__(self, script: Script, jobs: list[Job], out: Path) -> None:
        self._script = script
        self._executor = script.executor
        self._jobs = jobs
        if len({_folder_of(job).lower() for job in jobs}) < len(jobs):
            raise ScriptError(
                "two keys of `pipeline` would share a folder under --out; make them differ in letters or digits"
            )
        names = [
            str(PurePosixPath(_folder_of(job), _package_of(job) if name == PACKAGE else name))
            for job in jobs
            for stage in job.stages
            for name in _FILES_OF_STAGE.get(stage, ())
        ]
        if any(job.name is not None and job.pipeline and "profile" in job.stages for job in jobs):
            names += SWEEP_TABLES.values()
        self._out = OutFolder(out, names)

    def write(self, figures: dict[str | None, Any]) -> None:
        """Write all that a finished run made. `figures` has those of each job, by its name."""
        with self._out.replacing() as draft:
            points = []
            for job in self._jobs:
                profile = self._write_job(job, set(job.stages), draft)
                if profile and job.name is not None:
                    own = figures[job.name]
                    points.append((_options_of(job.name), figures_of(own, own["check"]), profile))
            if points:
                sweep = SweepResult(points)
                for table, name in SWEEP_TABLES.items():
                    sweep.write(draft / name, table)

    def write_unfinished(self) -> None:
        """Write what a run made before it failed, and the profile of a build that does not fit."""
        with self._out.replacing() as draft:
            for job in self._jobs:
                try:
                    finished = {stage for stage in _FILES_OF_STAGE if self._has_finished(job.stages.get(stage, []))}
                    if job.pipeline:
                        self._has_finished(job.artifacts[-1:])  # a run that stops early may not fit, too
                except DoesNotFitError as error:
                    self._write_profile(job, error.profile, draft)
                else:
                    self._write_job(job, finished, draft)

    def _has_finished(self, artifacts: list[Artifact]) -> bool:
        try:
            states = self._executor.survey(artifacts)
        except DoesNotFitError:
            raise
        except Error:
            return False
        return bool(artifacts) and not any(isinstance(states[artifact], Pending) for artifact in artifacts)

    def _write_job(self, job: Job, stages: set[str], draft: Path) -> Profile | None:
        """Write the files of some of a job's stages. Returns its profile, if that is among them."""

        def value_of(stage: str) -> Any:
            return self._executor.values(job.stages[stage][:1])[0] if stage in stages else None

        folder = draft / _folder_of(job)
        folder.mkdir(exist_ok=True)
        if job.pipeline is None:
            if isinstance(value := value_of("value"), bytes):
                (folder / BYTES).write_bytes(value)
            elif value is not None:
                write_arrays(folder / OUTPUTS, value if isinstance(value, dict) else {"value": value})
            return None
        if "package" in stages:
            parameters = job.pipeline._sent_parameters
            (folder / _package_of(job)).write_bytes(job.pipeline._program_bytes(self._executor, job.stages))
            values = self._executor.values(list(parameters.values()), writable=False)
            write_arrays(folder / PARAMETERS, dict(zip(parameters, values, strict=True)))
        if run := value_of("load"):
            write_arrays(folder / OUTPUTS, run.outputs)
        if "profile" not in stages:
            return None
        profile = job.pipeline._profile(self._executor, job.stages)
        self._write_profile(job, profile, draft)
        return profile

    def _write_profile(self, job: Job, profile: Profile, draft: Path) -> None:
        """The stages' hits and times differ from run to run, so they go in the report and not in the profile itself."""
        from ipuflow.profile.record.details import Stages
        from ipuflow.profile.record.tables import from_rows

        title = self._script.path.name if job.name is None else f"{self._script.path.name}: {job.name}"
        recording = replace(profile._recording, name=title)
        for name, stages in ((PROFILE, []), (REPORT, self._executor.report())):
            details = recording.details.replacing(from_rows(Stages, stages))
            Profile._of(replace(recording, details=details)).write(draft / _folder_of(job) / name)


def _folder_of(job: Job) -> str:
    """Each entry of a dict has a folder of its own."""
    if job.name is None:
        return "."
    return re.sub(r"[^\w=,+-]+", "_", job.name)[:100] or "_"


def _package_of(job: Job) -> str:
    return CARD_SET if job.pipeline and job.pipeline._build.wiring else PACKAGE


def _options_of(key: str) -> dict[str, str]:
    """The options in a sweep's key, such as tiles=4,partials=float16. A value may hold commas too."""
    before, *parts = re.split(r"(?:^|,)\s*([^\W\d]\w*)=", key)
    if before or not parts:
        return {"name": key}
    return dict(zip(parts[::2], parts[1::2], strict=True))
