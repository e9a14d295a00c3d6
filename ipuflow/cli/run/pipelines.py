"""`ipuflow run` on a Python file or a model: running its pipelines, and printing what they gave."""

import json
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ipuflow.base.errors import Error
from ipuflow.cache.executor import Executor
from ipuflow.cli.display import figures_text, print_table, show
from ipuflow.cli.progress import showing_progress
from ipuflow.cli.run.script import Job, Script, ScriptError
from ipuflow.ir.compare import Check
from ipuflow.session import devices
from ipuflow.stages.pipeline import Pipeline
from ipuflow.stages.run.recording import Subject

_NO_FIGURES = dict.fromkeys(("cycles", "tiles_used", "host_bytes"))


def run_file(script: Script, until: str | None, check: bool, out: Path | None, as_json: bool) -> bool:
    """Returns whether no check failed."""
    executor = script.executor
    jobs = script.jobs(until, check)
    script.check_settings(stages_have_run=False)
    files = None
    if out:
        from ipuflow.cli.run.results import ResultFiles

        files = ResultFiles(script, jobs, out)
    targets = [artifact for job in jobs for artifact in job.artifacts]
    try:
        with showing_progress(executor):
            executor.resolve(targets)
            if any(stage["ran"] for stage in executor.report()):  # a run of hits writes nothing
                from ipuflow.cli.run.outline import keep_outline

                keep_outline(script, executor.last_survey)
            results = {}
            changes = {}
            for job in jobs:
                results[job.name] = _figures(executor, job, check)
                changes[job.name] = _add_to_history(script, job)
    except Error:
        if files:
            files.write_unfinished()
        raise
    if files:
        files.write(results)
    if not until:
        script.check_settings(stages_have_run=True)

    if as_json:
        _print_json(script, results)
    else:
        _print_report(script, jobs, results, changes)
        show(_reused(executor.report()), script.stdout)
        for job in jobs:
            if text := _text_of(executor, job):
                show(_labelled(job.name, text), script.stdout)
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
            verdict = "every operator that ran matches NumPy" if check.passed else f"not checked: {check.reason}"
            show(_labelled(name, verdict), script.stdout)
    return _report_failures(script, results)


def _labelled(name: str | None, text: str) -> str:
    """Put the key of a dict's entry before a line about it."""
    return text if name is None else f"{name}: {text}"


def _print_json(script: Script, results: dict[str | None, dict[str, Any]]) -> None:
    whole = results[None] if None in results else _combined(script, results)
    report = {"stages": script.executor.report(), **whole, "simulated": devices.current().is_simulated}
    print(json.dumps(report), file=script.stdout)


def _report_failures(script: Script, results: dict[str | None, dict[str, Any]]) -> bool:
    failures = {name: result["check"] for name, result in results.items() if result["check"]["passed"] is False}
    for name, failure in failures.items():
        place = script.path if name is None else f"{script.path}, {name}"
        show(f"error: {place}: {failure['reason']}", sys.stderr)
    return not failures


def _figures(executor: Executor, job: Job, check: bool) -> dict[str, Any]:
    """Only small values are read, so that a run with no change is quick."""
    names = [name for name in ("summary", "check") if name in job.stages and job.pipeline]
    values = dict(zip(names, executor.values([job.stages[name][0] for name in names]), strict=True))
    if not job.pipeline:
        reason = "there is no graph"
    elif check:
        reason = "the run stopped early"
    else:
        reason = "the check was switched off"
    figures = values["summary"]._asdict() if "summary" in values else _NO_FIGURES
    figures = {name: value for name, value in figures.items() if name in _NO_FIGURES or value is not None}
    return {**figures, "check": asdict(values.get("check", Check(None, reason=reason)))}


def _add_to_history(script: Script, job: Job) -> str:
    """Returns a line that says what has changed since the run before, if anything has."""
    if not job.pipeline or "profile" not in job.stages:
        return ""
    subject = Subject(script.path, job.name or job.pipeline._subject.name)
    if not (history := job.pipeline._add_to_history(script.executor, subject, job.stages)):
        return ""
    from ipuflow.cli.changes import since_last_run

    change = since_last_run(history.runs)
    return change and f"{change}; for the details: ipuflow history {script.path}"


def _text_of(executor: Executor, job: Job) -> str:
    """An artifact's value, if that is text. One that has arrays is not even read."""
    if "value" not in job.stages:
        return ""
    record = executor.resolve(job.stages["value"])[0].record
    if record.get("files") or record.get("chunks"):
        return ""
    (value,) = executor.values(job.stages["value"])
    return value if isinstance(value, str) else ""


def _combined(script: Script, results: dict[str | None, dict[str, Any]]) -> dict[str, Any]:
    """A dict passes only if every pipeline in it was checked and passed. A bare artifact has nothing to check."""
    checks = {name: result["check"] for name, result in results.items() if isinstance(script.entries[name], Pipeline)}
    largest = max((check["max_error"] for check in checks.values() if check["max_error"] is not None), default=None)

    def reasons(verdict: bool | None) -> str:
        return "; ".join(f"{name}: {check['reason']}" for name, check in checks.items() if check["passed"] is verdict)

    if not checks:
        overall = Check(None, reason="there is no graph")
    elif failed := reasons(False):
        overall = Check(False, largest, failed)
    elif unchecked := reasons(None):
        overall = Check(None, largest, unchecked)
    else:
        overall = Check(True, largest)
    return {**_NO_FIGURES, "check": asdict(overall), "results": results}


def _print_report(
    script: Script, jobs: list[Job], results: dict[str | None, dict[str, Any]], changes: dict[str | None, str]
) -> None:
    stream = script.stdout
    stages = script.executor.report()
    rows = [(row["name"], f"{row['ran']:,}", f"{row['cached']:,}", f"{row['seconds']:.2f}") for row in stages]
    print_table(stream, ("stage", "ran", "cached", "seconds"), rows, numeric=(1, 2, 3))
    for job in jobs:
        if "summary" in job.stages and job.pipeline:
            result = results[job.name]
            show("\n" + _labelled(job.name, figures_text(result, devices.current().is_simulated)), stream)
            if job.pipeline._build.draws_numbers:
                show(f"random numbers from seed {script.seed}; --seed gives others", stream)
            show(_verdict(result["check"], is_own=job.pipeline._check is not None), stream)
            if changes[job.name]:
                show(changes[job.name], stream)


def _reused(stages: list[dict[str, Any]]) -> str:
    """Items are listed only for the stages that ran."""
    cached: Counter[str] = Counter(stages=sum(not stage["ran"] for stage in stages))
    total: Counter[str] = Counter(stages=len(stages))
    for stage in stages:
        for noun, counts in stage["items"].items() if stage["ran"] else ():
            cached[noun] += counts["cached"]
            total[noun] += counts["cached"] + counts["ran"]
    shares = [f"{cached[noun]:,} of {total[noun]:,} {noun}" for noun in total if cached[noun]]
    return f"reused: {', '.join(shares) or 'nothing'}"


def _verdict(check: dict[str, Any], is_own: bool) -> str:
    if check["passed"] is None:
        return f"not checked: {check['reason']}"
    good, bad = ("passes its check", "FAILS ITS CHECK") if is_own else ("matches NumPy", "DIFFERS FROM NUMPY")
    scale = "" if is_own else " of the largest value"
    error = "" if check["max_error"] is None else f" (largest error {check['max_error']:.2g}{scale})"
    return (good if check["passed"] else bad) + error
