"""`ipuflow run`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

from ipuflow.base.errors import Error
from ipuflow.cache.executor import Executor
from ipuflow.cli.display import figures_text, print_table, showing_progress
from ipuflow.cli.run.outputs import prepare_folders, write_files
from ipuflow.cli.run.profile_outputs import write_profiles
from ipuflow.cli.run.script import Job, Script, ScriptError
from ipuflow.ops.check import Check
from ipuflow.session import devices
from ipuflow.stages.pipeline import Pipeline

_NO_FIGURES = dict.fromkeys(("cycles", "tiles_used", "host_bytes"))


def run_file(script: Script, until: str | None, check: bool, out: Path | None, as_json: bool) -> bool:
    """Returns whether no check failed."""
    executor, jobs = script.executor, script.jobs(until, check)
    script.check_settings(stages_have_run=False)
    folders = prepare_folders(out, jobs) if out else None
    try:
        with showing_progress(executor):
            executor.resolve([each for job in jobs for artifacts in job.stages.values() for each in artifacts])
            results = {job.name: _figures(executor, job, check) for job in jobs}
    except Error:
        if out and folders:
            for job in jobs:
                write_files(executor, job, folders[job.name], only_if_ready=True)
            write_profiles(script, jobs, out, folders, {})
        raise
    if out and folders:
        for job in jobs:
            write_files(executor, job, folders[job.name])
        write_profiles(script, jobs, out, folders, results)
    if not until:
        script.check_settings(stages_have_run=True)

    if as_json:
        _print_json(script, results)
    else:
        _print_report(script.stdout, executor.report(), jobs, results)
        for job in jobs:
            if text := _text_of(executor, job):
                print(f"{job.name}: {text}" if job.name else text, file=script.stdout)
    return _report_failures(script, results)


def check_operators(script: Script, tolerance: float | None, as_json: bool) -> bool:
    """`--checkpoints`. Returns whether every pipeline passed."""
    pipelines = {name: entry for name, entry in script.entries.items() if isinstance(entry, Pipeline)}
    if not pipelines:
        raise ScriptError(f"{script.path} defines no ipu.Pipeline, so it has no operators to check")
    script.check_settings(stages_have_run=False)
    with showing_progress(script.executor):
        checks = {name: pipeline.checkpoints(tolerance=tolerance) for name, pipeline in pipelines.items()}
    results = {name: {**_NO_FIGURES, "check": asdict(check)} for name, check in checks.items()}
    if as_json:
        _print_json(script, results)
    for name, check in checks.items():
        if check.passed is not False and not as_json:
            verdict = "every operator matches NumPy" if check.passed else f"not checked: {check.reason}"
            print(f"{f'{name}: ' * (name is not None)}{verdict}", file=script.stdout)
    return _report_failures(script, results)


def _print_json(script: Script, results: dict[str | None, dict[str, Any]]) -> None:
    whole = results[None] if None in results else _combined(results)
    report = {"stages": script.executor.report(), **whole, "simulated": devices.current().is_simulated}
    print(json.dumps(report), file=script.stdout)


def _report_failures(script: Script, results: dict[str | None, dict[str, Any]]) -> bool:
    failures = {name: result["check"] for name, result in results.items() if result["check"]["passed"] is False}
    for name, failure in failures.items():
        print(f"error: {script.path}{f', {name}' * (name is not None)}: {failure['reason']}", file=sys.stderr)
    return not failures


def _figures(executor: Executor, job: Job, check: bool) -> dict[str, Any]:
    """Only small values are read, so that a run with no change is quick."""
    names = [name for name in ("summary", "check") if name in job.stages and job.pipeline]
    values = dict(zip(names, executor.values([job.stages[name][0] for name in names]), strict=True))
    reason = (
        "there is no graph" if not job.pipeline else "the run stopped early" if check else "the check was switched off"
    )
    figures = values["summary"]._asdict() if "summary" in values else _NO_FIGURES
    return {**figures, "check": asdict(values.get("check", Check(None, reason=reason)))}


def _text_of(executor: Executor, job: Job) -> str:
    """An artifact's value, if that is text. One that has arrays is not even read."""
    if "value" not in job.stages or executor.resolve(job.stages["value"])[0].record.get("files"):
        return ""
    (value,) = executor.values(job.stages["value"])
    return value if isinstance(value, str) else ""


def _combined(results: dict[str | None, dict[str, Any]]) -> dict[str, Any]:
    checks = [result["check"] for result in results.values() if result["check"]["passed"] is not None]
    overall = Check(None, reason="nothing was checked")
    if checks:
        reasons = "; ".join(check["reason"] for check in checks if not check["passed"])
        overall = Check(not reasons, max(check["max_error"] or 0.0 for check in checks), reasons)
    return {**_NO_FIGURES, "check": asdict(overall), "results": results}


def _print_report(
    stream: TextIO, stages: list[dict[str, Any]], jobs: list[Job], results: dict[str | None, dict[str, Any]]
) -> None:
    rows = [(each["name"], f"{each['ran']:,}", f"{each['cached']:,}", f"{each['seconds']:.2f}") for each in stages]
    print_table(stream, ("stage", "ran", "cached", "seconds"), rows, numeric=(1, 2, 3))
    for job in jobs:
        if "summary" in job.stages and job.pipeline:
            result = results[job.name]
            print(f"\n{f'{job.name}: ' * (job.name is not None)}{figures_text(result)}", file=stream)
            print(_verdict(result["check"], is_own=job.pipeline._check is not None), file=stream)


def _verdict(check: dict[str, Any], is_own: bool) -> str:
    if check["passed"] is None:
        return f"not checked: {check['reason']}"
    good, bad = ("passes its check", "FAILS ITS CHECK") if is_own else ("matches NumPy", "DIFFERS FROM NUMPY")
    scale = "" if is_own else " of the largest value"
    error = "" if check["max_error"] is None else f" (largest error {check['max_error']:.2g}{scale})"
    return (good if check["passed"] else bad) + error
