"""What the commands on profiles do."""

import json
import sys
from pathlib import Path

from ipuflow.base.files import read_view
from ipuflow.cli.arguments import UsageError, write_output
from ipuflow.cli.display import show
from ipuflow.formats.messages import naming
from ipuflow.formats.package_file import read_package
from ipuflow.formats.profile_file import read_profile
from ipuflow.profile.export.calibration import calibrate
from ipuflow.profile.export.inspection import inspect
from ipuflow.profile.export.query import Query, query_text, run_query
from ipuflow.profile.extraction import extract
from ipuflow.profile.recording import Recording
from ipuflow.profile.report import report_html


def inspect_profile(path: Path) -> None:
    recording = Recording.read(path)
    totals = inspect(recording.file, *recording.query_times)
    show(" ".join(f"{name}={value}" for name, value in totals.items()))
    _say_what_it_was(recording)


def query_profile(path: Path, query: Query, as_json: bool) -> None:
    if query.group_by == "metadata" and not query.metadata_key:
        raise UsageError("--group-by metadata needs a name to group by; add --metadata-key NAME")
    recording = Recording.read(path)
    result = run_query(recording.file, *recording.query_times, query)
    print(json.dumps(result, indent=2) if as_json else query_text(result))
    _say_what_it_was(recording)


def _say_what_it_was(recording: Recording) -> None:
    """Standard output is ipu-stack's, and has no place for this."""
    if recording.origin == "simulated":
        show("these cycles are simulated", file=sys.stderr)
    if recording.others:
        fix = "for another, save Profile.read(path).card(n)"
        show(f"this is card 0 of {len(recording.cards)}; {fix}", file=sys.stderr)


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
