"""What the commands on profiles do."""

import json
import math
import sys
from pathlib import Path

from ipuflow.base.files import read_view
from ipuflow.cli.arguments import UsageError, write_output
from ipuflow.cli.display import print_table, show
from ipuflow.formats.messages import naming
from ipuflow.formats.package_file import read_package
from ipuflow.formats.profile_file import read_profile
from ipuflow.profile.changes.comparison import compare
from ipuflow.profile.changes.of_recording import overview_of
from ipuflow.profile.export.calibration import calibrate
from ipuflow.profile.export.inspection import inspect
from ipuflow.profile.export.query import Query, query_text, run_query
from ipuflow.profile.extraction import extract
from ipuflow.profile.findings import headline
from ipuflow.profile.recording import Recording
from ipuflow.profile.report import report_html


def inspect_profile(path: Path) -> None:
    recording = Recording.read(path)
    totals = inspect(recording.file, *recording.query_times)
    show(" ".join(f"{name}={value}" for name, value in totals.items()))
    _say_if_simulated(recording)


def query_profile(path: Path, query: Query, as_json: bool) -> None:
    if query.group_by == "metadata" and not query.metadata_key:
        raise UsageError("--group-by metadata needs a name to group by; add --metadata-key NAME")
    recording = Recording.read(path)
    result = run_query(recording.file, *recording.query_times, query)
    print(json.dumps(result, indent=2) if as_json else query_text(result))
    _say_if_simulated(recording)


def _say_if_simulated(recording: Recording) -> None:
    """Standard output is ipu-stack's, and has no place for this."""
    if recording.origin == "simulated":
        show("these cycles are simulated", file=sys.stderr)


def render(path: Path, output: Path) -> None:
    recording = Recording.read(path)
    write_output(output, [report_html(recording)])
    show(f"profile={path} tiles={len(recording.tiles)} output={output}")


def extract_profile(package_path: Path, stamps: Path, output: Path, clock_hz: int, simulated: bool | None) -> None:
    package = read_package(package_path)
    data = read_view(stamps)
    origin = {True: "simulated", False: "measured", None: "unknown"}[simulated]
    with naming(f"{package_path} and {stamps}", advice=False):
        recording = extract(package, data, clock_hz, origin)
    write_output(output, [recording.as_bytes()])
    show(f"package={package_path} tiles={len(recording.tiles)} samples={len(recording.file)} output={output}")


def calibrate_profiles(paths: list[Path], output: Path, build_id: str, target: str) -> None:
    database = calibrate([(str(path), read_profile(path)) for path in paths], target, build_id)
    write_output(output, [json.dumps(database, indent=2).encode(), b"\n"])
    show(f"profiles={len(paths)} measurements={len(database['measurements'])} output={output}")


def diff(before_path: Path, after_path: Path, as_json: bool) -> None:
    before, after = Recording.read(before_path), Recording.read(after_path)
    changes = [row._asdict() for row in compare(overview_of(before).operations, overview_of(after).operations)]
    if as_json:
        runs = {
            side: {"cycles": run.cycles, "origin": run.origin} for side, run in (("before", before), ("after", after))
        }
        rows = [row | {"ratio": None if math.isnan(row["ratio"]) else row["ratio"]} for row in changes]
        print(json.dumps(runs | {"operations": rows}, indent=2))
        return

    def line(name: str, old: int, new: int, source: str) -> list[str]:
        percent = "new" if new else ""
        if old:
            percent = f"{new / old - 1:+.1%}"
        return [name, f"{old:,}", f"{new:,}", f"{new - old:+,}", percent, source]

    lines = [line(row["operation"], row["before"], row["after"], row["source"]) for row in changes]
    show(f"before: {headline(before)}\nafter:  {headline(after)}\n")
    lines.append(line("total", before.cycles, after.cycles, ""))
    print_table(sys.stdout, ("operation", "before", "after", "change", "", "source"), lines, numeric=(1, 2, 3, 4))
