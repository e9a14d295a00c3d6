"""The commands on profiles."""

from collections.abc import Sequence
from pathlib import Path

import click

from ipuflow.cli.commands import options

group = click.Group()


_GROUPINGS = click.Choice(["kernel", "kind", "operation", "phase", "tile", "metadata"])
_ORDERS = click.Choice(["phase-cycles", "work-cycles", "maximum-cycles", "samples", "name"])
_STEP_KINDS = click.Choice(["exchange", "compute", "synchronization", "sync", "idle"])
_report = click.option("--report", type=options.PATH, metavar="FILE", help="Also write the changes as an HTML page.")


@group.command()
@click.argument("profile", type=options.PATH)
def profile_inspect(profile: Path) -> None:
    """Print a profile's totals, and a summary of its exchanges."""
    from ipuflow.cli import profiles

    profiles.inspect_profile(profile)


@group.command()
@click.argument("profile", type=options.PATH)
@click.option("--group-by", type=_GROUPINGS, default="kernel", show_default=True)
@click.option("--sort-by", type=_ORDERS, default="phase-cycles", show_default=True)
@click.option("--kind", type=_STEP_KINDS)
@click.option("--kernel")
@click.option("--operation-contains", default="")
@click.option("--tile", type=click.IntRange(min=0, max=2**32 - 1), multiple=True, help="A physical tile.")
@click.option("--phase", type=click.IntRange(min=0, max=2**32 - 1), multiple=True)
@click.option("--at-offset", type=click.IntRange(min=0), help="Only what is under way at this cycle.")
@click.option("--metadata", multiple=True, metavar="NAME[=VALUE]")
@click.option("--metadata-key", default="", metavar="NAME", help="For --group-by metadata.")
@click.option("--limit", type=click.IntRange(min=0), default=20, show_default=True, help="Of groups; 0 for all.")
@click.option(
    "--samples", type=click.IntRange(min=0), default=0, show_default=True, help="Also list this many of the longest."
)
@click.option("--shared-clock", is_flag=True, help="Count from the first tile's start, and not the last's.")
@options.as_json
def profile_query(
    profile: Path,
    group_by: str,
    sort_by: str,
    kind: str | None,
    kernel: str | None,
    operation_contains: str,
    tile: Sequence[int],
    phase: Sequence[int],
    at_offset: int | None,
    metadata: Sequence[str],
    metadata_key: str,
    limit: int,
    samples: int,
    shared_clock: bool,
    as_json: bool,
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
        kind="synchronization" if kind == "sync" else kind,
        kernel=kernel,
        operation_contains=operation_contains,
        tiles=tile,
        phases=phase,
        at_offset=at_offset,
        metadata=[
            (name, value if equals else None) for name, equals, value in (entry.partition("=") for entry in metadata)
        ],
    )
    profiles.query_profile(profile, query, as_json)


@group.command()
@click.argument("profile", type=options.PATH)
@options.output
def profile_render(profile: Path, output: Path) -> None:
    """Write a profile's report, as one HTML file."""
    from ipuflow.cli import profiles

    profiles.render(profile, output)


@group.command()
@click.argument("package", type=options.PATH)
@click.argument("device_output", type=options.PATH)
@options.output
@click.option("--clock-hz", type=click.IntRange(min=0, max=2**64 - 1), default=1_500_000_000, show_default=True)
@click.option("--simulated/--measured", default=None, help="Where the call ran.")
def profile_extract(package: Path, device_output: Path, output: Path, clock_hz: int, simulated: bool | None) -> None:
    """Make a profile from a package and the bytes that its call returned."""
    from ipuflow.cli import profiles

    profiles.extract_profile(package, device_output, output, clock_hz, simulated)


@group.command()
@click.argument("files", type=options.PATH, nargs=-1, required=True, metavar="PROFILE...")
@options.output
@click.option("--build-id", required=True, metavar="ID", help="Of the kernels, as kernel-build-id prints it.")
@click.option("--target", default="ipu21", show_default=True)
def profile_calibrate(files: Sequence[Path], output: Path, build_id: str, target: str) -> None:
    """Write what each kernel cost, as JSON."""
    from ipuflow.cli import profiles

    profiles.calibrate_profiles(list(files), output, build_id, target)


@group.command()
@click.argument("before", type=options.PATH)
@click.argument("after", type=options.PATH)
@_report
@options.as_json
def profile_diff(before: Path, after: Path, report: Path | None, as_json: bool) -> None:
    """Compare the cycles and the memory of two profiles, by operation."""
    from ipuflow.cli import changes

    changes.diff(before, after, report, as_json)


@group.command()
@click.argument("file", type=options.PATH)
@click.option("--name", help="Which of the file's pipelines [default: the one that ran last].")
@options.cache
@_report
@options.as_json
def history(file: Path, name: str | None, cache: str | None, report: Path | None, as_json: bool) -> None:
    """List the runs of a pipeline file or a model, and say what has changed since the run before."""
    from ipuflow.cli import changes

    changes.history(file, name, cache, report, as_json)


@group.command()
@click.argument("profile", type=options.PATH)
@options.output
@click.option("--table", metavar="NAME", help="Which of the profile's dataframes [default: steps].")
def profile_export(profile: Path, output: Path, table: str | None) -> None:
    """Write a table as .parquet or .csv, or the timeline for Perfetto as .pftrace or .json."""
    from ipuflow.profile import Profile

    Profile.read(profile).write(output, table)
