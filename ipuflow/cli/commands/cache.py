"""`ipuflow cache`."""

from typing import Annotated

import typer

from ipuflow.cli.commands.options import AsJson, CacheOption

app = typer.Typer()


@app.command("ls")
def list_cache(cache: CacheOption = None, as_json: AsJson = False) -> None:
    """Show what the cache holds, by stage."""
    from ipuflow.cli import cache as cache_commands

    cache_commands.list_entries(cache, as_json)


@app.command()
def verify(cache: CacheOption = None) -> None:
    """Check every entry against its digests, and drop those that are damaged."""
    from ipuflow.cli import cache as cache_commands

    is_sound = cache_commands.verify(cache)
    raise typer.Exit(0 if is_sound else 1)


@app.command("gc")
def collect(
    cache: CacheOption = None,
    max_size: Annotated[str | None, typer.Option(metavar="SIZE", help="Shrink to this, such as 500MB or 2GiB.")] = None,
) -> None:
    """Delete what no entry uses, and the least recently used entries beyond --max-size."""
    from ipuflow.cli import cache as cache_commands

    cache_commands.collect(cache, max_size)
