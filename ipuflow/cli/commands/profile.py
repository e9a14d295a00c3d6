"""The commands on profiles."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ipuflow.cli.commands.options import AsJson, OutputOption

app = typer.Typer()


class GroupBy(StrEnum):
    KERNEL = "kernel"
    KIND = "kind"
    OPERATION = "operation"
    PHASE = "phase"
    TILE = "tile"
    METADATA = "metadata"


class SortBy(StrEnum):
    PHASE = "phase-cycles"
    WORK = "work-cycles"
    MAXIMUM = "maximum-cycles"
    SAMPLES = "samples"
    NAME = "name"


class StepKind(StrEnum):
    EXCHANGE = "exchange"
    COMPUTE = "compute"
    SYNCHRONIZATION = "synchronization"
    SYNC = "sync"
    IDLE = "idle"


@app.command()
def profile_inspect(profile: Path) -> None:
    """Print a profile's totals, and a summary of its exchanges."""
    from ipuflow.cli import profiles

    profiles.inspect_profile(profile)


@app.command()
def profile_query(
    profile: Path,
    group_by: GroupBy = GroupBy.KERNEL,
    sort_by: SortBy = SortBy.PHASE,
    kind: StepKind | None = None,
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
    from ipuflow.cli import profiles
    from ipuflow.profile.export.query import Query

    query = Query(
        group_by=group_by,
        sort_by=sort_by,
        limit=limit or None,
        samples=samples,
        shared_clock=shared_clock,
        metadata_key=metadata_key,
        kind=StepKind.SYNCHRONIZATION if kind is StepKind.SYNC else kind,
        kernel=kernel,
        operation_contains=operation_contains,
        tiles=tile or (),
        phases=phase or (),
        at_offset=at_offset,
        metadata=[
            (name, value if equals else None)
            for name, equals, value in (entry.partition("=") for entry in metadata or ())
        ],
    )
    profiles.query_profile(profile, query, as_json)


@app.command()
def profile_render(profile: Path, output: OutputOption) -> None:
    """Write a profile's report, as one HTML file."""
    from ipuflow.cli import profiles

    profiles.render(profile, output)


@app.command()
def profile_extract(
    package: Path,
    device_output: Path,
    output: OutputOption,
    clock_hz: Annotated[int, typer.Option(min=0, max=2**64 - 1)] = 1_500_000_000,
    simulated: Annotated[bool | None, typer.Option("--simulated/--measured", help="Where the call ran.")] = None,
) -> None:
    """Make a profile from a package and the bytes that its call returned."""
    from ipuflow.cli import profiles

    profiles.extract_profile(package, device_output, output, clock_hz, simulated)


@app.command()
def profile_calibrate(
    files: Annotated[list[Path], typer.Argument(metavar="PROFILE...")],
    output: OutputOption,
    build_id: Annotated[str, typer.Option(metavar="ID", help="Of the kernels, as kernel-build-id prints it.")],
    target: str = "ipu21",
) -> None:
    """Write what each kernel cost, as JSON."""
    from ipuflow.cli import profiles

    profiles.calibrate_profiles(files, output, build_id, target)


@app.command()
def profile_diff(before: Path, after: Path, as_json: AsJson = False) -> None:
    """Compare two runs by operation."""
    from ipuflow.cli import profiles

    profiles.diff(before, after, as_json)


@app.command()
def profile_export(
    profile: Path,
    output: OutputOption,
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="steps (the default), operations, exchanges, memory or loops.")
    ] = None,
) -> None:
    """Write a table as .parquet or .csv, or the timeline for Perfetto as .pftrace or .json."""
    from ipuflow.profile import Profile

    Profile.read(profile).write(output, table)
