"""The files that `ipuflow run --out` writes."""

import re
from pathlib import Path
from typing import Any

from ipuflow.base.errors import Error
from ipuflow.base.files import write_atomically
from ipuflow.cache.executor import Executor
from ipuflow.cache.survey import Pending
from ipuflow.cli.run.array_files import write_arrays
from ipuflow.cli.run.script import Job, ScriptError


def prepare_folders(out: Path, jobs: list[Job]) -> dict[str | None, Path]:
    """A folder for each entry of a dict. They are made first, so that a bad path fails before the build."""
    folders = {
        job.name: out if job.name is None else out / (re.sub(r"[^\w=,+-]+", "_", job.name)[:100] or "_") for job in jobs
    }
    if len({str(folder).lower() for folder in folders.values()}) < len(folders):
        raise ScriptError(
            "two keys of `pipeline` would share a folder under --out; make them differ in letters or digits"
        )
    for folder in folders.values():
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ScriptError(f"cannot make the folder {folder}: {error.strerror}; choose another --out") from None
    return folders


def write_files(executor: Executor, job: Job, folder: Path, only_if_ready: bool = False) -> None:
    """As far as the run was asked to go, or with `only_if_ready`, as far as it got."""

    def value_of(stage: str) -> Any:
        if stage not in job.stages:
            return None
        artifact = job.stages[stage][0]
        try:
            if only_if_ready and isinstance(executor.survey([artifact])[artifact], Pending):
                return None
        except Error:
            return None
        return executor.values([artifact])[0]

    try:
        if job.pipeline is None:
            if isinstance(value := value_of("value"), bytes):
                write_atomically(folder / "output.bin", value)
            elif value is not None:
                write_arrays(folder / "outputs.npz", value if isinstance(value, dict) else {"value": value})
            return
        if package := value_of("package"):
            write_atomically(folder / "application.ipuexe", package)
            parameters = job.pipeline._parameters
            write_arrays(
                folder / "parameters.npz",
                dict(zip(parameters, executor.values(list(parameters.values())), strict=True)),
            )
        if run := value_of("load"):
            write_arrays(folder / "outputs.npz", run.outputs)
    except OSError as error:
        raise ScriptError(f"cannot write to {folder}: {error.strerror}; choose another --out") from None
