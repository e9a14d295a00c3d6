"""The commands that say what has changed between runs: `profile-diff` and `history`."""

import json
import math
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from ipuflow.cache.storage.store import Store, default_location
from ipuflow.cli.arguments import UsageError, write_output
from ipuflow.cli.display import print_table, show
from ipuflow.profile.changes.comparison import ChangeRow, change_text, compare
from ipuflow.profile.changes.overview import Overview
from ipuflow.stages.run.history import History, PastRun

_MOST_RUNS_SHOWN = 12
_MOST_CHANGES_SHOWN = 12


def diff(before_path: Path, after_path: Path, report: Path | None, as_json: bool) -> None:
    from ipuflow.profile.changes.of_recording import overview_of
    from ipuflow.profile.findings import headline
    from ipuflow.profile.recording import Recording

    recordings = Recording.read(before_path), Recording.read(after_path)
    before, after = map(overview_of, recordings)
    if report:
        _write_report(report, f"{before_path} to {after_path}", before, after, ())
    if as_json:
        print(json.dumps(_changes_json(before, after), indent=2))
        return
    show("before: {}\nafter:  {}\n".format(*map(headline, recordings)))
    _print_cycles(before, after, compare(before.operations, after.operations))
    if before.peak_bytes and after.peak_bytes:
        _print_memory(before, after)


def history(file: Path, name: str | None, cache: str | None, report: Path | None, as_json: bool) -> None:
    store = Store(cache or default_location())
    histories = History.all_of(store, file) if store.check_format(create=False) else []
    if not histories:
        raise UsageError(
            f"the cache {store.location} has no runs of {file}; run it first, or give the --cache that it was run with"
        )
    names = [found.name for found in histories]
    if name is not None and name not in names:
        raise UsageError(f'{file} has no runs of a pipeline "{name}"; give --name one of: {_quoted(names)}')
    chosen = histories[-1 if name is None else names.index(name)]
    overviews = [chosen.overview(run) for run in chosen.runs[-2:]]
    last_two = [overview for overview in overviews if overview]
    if report and len(last_two) < 2:
        raise UsageError(f"the cache has the details of only one run of {file}; change it, run it, and ask again")
    if report:
        _write_report(report, f"{file.name}: the last two runs", last_two[0], last_two[1], chosen.runs)
    if as_json:
        runs = [{field: getattr(run, field) for field in PastRun._fields[:5]} for run in chosen.runs]
        changes = _changes_json(*last_two) if len(last_two) == 2 else None
        print(json.dumps({"name": chosen.name, "names": names, "runs": runs, "changes": changes}, indent=2))
        return

    if len(histories) > 1:
        others = [other for other in names if other != chosen.name]
        show(f'The pipeline "{chosen.name}". For another, give --name: {_quoted(others)}\n')
    _print_runs(chosen.runs)
    if len(last_two) == 2:
        before, after = last_two
        show("\nSince the run before:\n")
        _print_cycles(before, after, _largest(compare(before.operations, after.operations)))
        _print_memory(before, after)


def since_last_run(runs: Sequence[PastRun]) -> str:
    """One line, which is empty if there is no run before, or if its totals were the same."""
    if len(runs) < 2:
        return ""
    before, after = runs[-2:]
    changes = [
        f"{new - old:+,} {what} ({change_text(old, new)})"
        for old, new, what in (
            (before.cycles, after.cycles, "cycles"),
            (before.peak_bytes, after.peak_bytes, "bytes on the fullest tile"),
        )
        if old and new and old != new
    ]
    return f"since the run before: {', '.join(changes)}" if changes else ""


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _write_report(path: Path, title: str, before: Overview, after: Overview, runs: Sequence[PastRun]) -> None:
    from ipuflow.profile.report.changes import changes_html

    write_output(path, [changes_html(title, before, after, [run._asdict() for run in runs])])


def _changes_json(before: Overview, after: Overview) -> dict[str, Any]:
    def totals(run: Overview) -> dict[str, Any]:
        return {"cycles": run.cycles, "origin": run.origin} | ({"peak_bytes": run.peak_bytes} if run.peak_bytes else {})

    def listed(rows: list[ChangeRow]) -> list[dict[str, Any]]:
        return [row._asdict() | {"ratio": None if math.isnan(row.ratio) else row.ratio} for row in rows]

    return {
        "before": totals(before),
        "after": totals(after),
        "operations": listed(compare(before.operations, after.operations)),
        "memory": listed(compare(before.memory, after.memory)),
    }


def _print_runs(runs: Sequence[PastRun]) -> None:
    rows = []
    for number, run in list(enumerate(runs))[-_MOST_RUNS_SHOWN:]:
        last = runs[number - 1] if number else None
        time = datetime.fromisoformat(run.time).astimezone().strftime("%Y-%m-%d %H:%M:%S")
        cycles = f"{run.cycles:,}" if run.cycles else "not timed"
        cycles_change = change_text(last.cycles, run.cycles) if last and last.cycles and run.cycles else ""
        bytes_change = change_text(last.peak_bytes, run.peak_bytes) if last else ""
        figures = (f"{run.tiles:,}", cycles, cycles_change, f"{run.peak_bytes:,}", bytes_change)
        rows.append((time, run.origin, *figures))
    headings = ("time", "origin", "tiles", "cycles", "", "bytes on the fullest tile", "")
    print_table(sys.stdout, headings, rows, numeric=(2, 3, 4, 5, 6))


def _largest(changes: list[ChangeRow]) -> list[ChangeRow]:
    """The largest changes, and then one row for all the others."""
    changed = [row for row in changes if row.change]
    shown, rest = changed[:_MOST_CHANGES_SHOWN], changed[_MOST_CHANGES_SHOWN:]
    if not rest:
        return shown
    sums: dict[str, Any] = {field: sum(getattr(row, field) for row in rest) for field in ("before", "after", "change")}
    return [*shown, rest[0]._replace(operation=f"{len(rest):,} more", source="", scope="", **sums)]


def _print_cycles(before: Overview, after: Overview, changes: list[ChangeRow]) -> None:
    _print_changes("operation", changes, ("total", before.cycles, after.cycles))


def _print_memory(before: Overview, after: Overview) -> None:
    show("")
    changes = _largest(compare(before.memory, after.memory))
    _print_changes("bytes on one tile", changes, ("the fullest tile", before.peak_bytes, after.peak_bytes))


def _print_changes(heading: str, changes: list[ChangeRow], total: tuple[str, int, int]) -> None:
    def line(name: str, old: int, new: int, *place: str) -> list[str]:
        return [name, f"{old:,}", f"{new:,}", f"{new - old:+,}", change_text(old, new), "  ".join(filter(None, place))]

    lines = [line(row.operation, row.before, row.after, row.scope, row.source) for row in changes]
    headings = (heading, "before", "after", "change", "", "source")
    print_table(sys.stdout, headings, [*lines, line(*total)], numeric=(1, 2, 3, 4))
