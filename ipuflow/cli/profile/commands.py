"""The commands that work on profiles, and their arguments. Those that ipu-stack has keep its names and output."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ipuflow.cli.arguments import reporting

app = typer.Typer()

Output = Annotated[Path, typer.Option("--output", "-o")]
AsJson = Annotated[bool, typer.Option("--json", help="Print a JSON object.")]


class GroupBy(StrEnum):
    KERNEL, KIND, OPERATION, PHASE, TILE, METADATA = "kernel", "kind", "operation", "phase", "tile", "metadata"


class SortBy(StrEnum):
    PHASE, WORK, MAXIMUM, SAMPLES, NAME = "phase-cycles", "work-cycles", "maximum-cycles", "samples", "name"


class Kind(StrEnum):
    EXCHANGE, COMPUTE, SYNCHRONIZATION, SYNC, IDLE = "exchange", "compute", "synchronization", "sync", "idle"


@app.command()
def profile_inspect(profile: Path) -> None:
    """Print a profile's totals, and a summary of its exchanges."""
    with reporting():
        from ipuflow.cli.profile import profiles

        profiles.inspect_profile(profile)


@app.command()
def profile_query(
    profile: Path,
    group_by: GroupBy = GroupBy.KERNEL,
    sort_by: SortBy = SortBy.PHASE,
    kind: Kind | None = None,
    kernel: str | None = None,
    operation_contains: str = "",
    tile: Annotated[list[int] | None, typer.Option(min=0, max=2**32 - 1, help="A physical tile.")] = None,
    phase: Annotated[list[int] | None, typer.Option(min=0, max=2**32 - 1)] = None,
    at_offset: Annotated[int | None, typer.Option(min=0, help="Only what is under way at this cycle.")] = None,
    metadata: Annotated[list[str] | None, typer.Option(metavar="NAME[=VALUE]")] = None,
    metadata_key: Annotated[str, typer.Option(metavar="NAME", help="For --group-by metadata.")] = "",
    limit: Annotated[int, typer.Option(min=0, help="Of groups; 0 for all.")] = 20,
    samples: Annotated[int, typer.Option(min=0, help="Also list this many of the longest.")] = 0,
    shared_clock: Annotated[
        bool, typer.Option("--shared-clock", help="Count from the first tile's start, and not the last's.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Filter and group a profile's samples."""
    with reporting():
        from ipuflow.cli.profile import profiles
        from ipuflow.profile.export.query import Query

        query = Query(
            group_by=group_by,
            sort_by=sort_by,
            limit=limit or None,
            samples=samples,
            shared_clock=shared_clock,
            metadata_key=metadata_key,
            kind=Kind.SYNCHRONIZATION if kind is Kind.SYNC else kind,
            kernel=kernel,
            operation_contains=operation_contains,
            tiles=tile or (),
            phases=phase or (),
            at_offset=at_offset,
            metadata=[
                (name, value if equals else None)
                for name, equals, value in (each.partition("=") for each in metadata or ())
            ],
        )
        profiles.query_profile(profile, query, as_json)


@app.command()
def profile_render(profile: Path, output: Output) -> None:
    """Write a profile's report, as one HTML file."""
    with reporting():
        from ipuflow.cli.profile import profiles

        profiles.render(profile, output)


@app.command()
def profile_extract(
    package: Path,
    device_output: Path,
    output: Output,
    clock_hz: Annotated[int, typer.Option(min=0, max=2**64 - 1)] = 1_500_000_000,
    simulated: Annotated[bool | None, typer.Option("--simulated/--measured", help="Where the call ran.")] = None,
) -> None:
    """Make a profile from a package and the bytes that its call returned."""
    with reporting():
        from ipuflow.cli.profile import profiles

        profiles.extract_profile(package, device_output, output, clock_hz, simulated)


@app.command()
def profile_calibrate(
    files: Annotated[list[Path], typer.Argument(metavar="PROFILE...")],
    output: Output,
    build_id: Annotated[str, typer.Option(metavar="ID", help="Of the kernels, as kernel-build-id prints it.")],
    target: str = "ipu21",
) -> None:
    """Write what each kernel cost, as JSON."""
    with reporting():
        from ipuflow.cli.profile import profiles

        profiles.calibrate_profiles(files, output, build_id, target)


@app.command()
def profile_diff(before: Path, after: Path, as_json: AsJson = False) -> None:
    """Compare two runs by operation."""
    with reporting():
        from ipuflow.cli.profile import profiles

        profiles.diff(before, after, as_json)


@app.command()
def profile_export(
    profile: Path,
    output: Output,
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="steps (the default), operations, exchanges, memory or loops.")
    ] = None,
) -> None:
    """Write a table as .parquet or .csv, or the timeline for Perfetto as .pftrace or .json."""
    with reporting():
        from ipuflow.profile import Profile

        Profile.read(profile).write(output, table)
