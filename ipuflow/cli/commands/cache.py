"""`ipuflow cache`."""

import click

from ipuflow.cli.commands import options

group = click.Group()


@group.command("ls")
@options.cache
@options.as_json
def list_cache(cache: str | None, as_json: bool) -> None:
    """Show what the cache holds, by stage."""
    from ipuflow.cli import cache as cache_commands

    cache_commands.list_entries(cache, as_json)


@group.command()
@options.cache
def verify(cache: str | None) -> None:
    """Check every entry against its digests, and drop those that are damaged."""
    from ipuflow.cli import cache as cache_commands

    is_sound = cache_commands.verify(cache)
    raise SystemExit(0 if is_sound else 1)


@group.command("gc")
@options.cache
@click.option("--max-size", metavar="SIZE", help="Shrink to this, such as 500MB or 2GiB.")
def collect(cache: str | None, max_size: str | None) -> None:
    """Delete what no entry uses, and the least recently used entries beyond --max-size."""
    from ipuflow.cli import cache as cache_commands

    cache_commands.collect(cache, max_size)
