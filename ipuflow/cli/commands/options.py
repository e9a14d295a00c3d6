"""The options that commands of several groups take."""

from functools import partial
from pathlib import Path

import click

# Whoever opens a file says what is wrong with it.
PATH = click.Path(path_type=Path, readable=False)

as_json = click.option("--json", "as_json", is_flag=True, help="Print only a JSON object on standard output.")
output = click.option("--output", "-o", type=PATH, required=True)
cache = click.option(
    "--cache", metavar="URL", help="A folder or fsspec URL [default: $IPUFLOW_CACHE, or the user's cache folder]."
)
sdk = click.option(
    "--sdk",
    type=PATH,
    metavar="DIR",
    help="For the bootloader and matrix flags [default, on a card: $POPLAR_SDK_ENABLED].",
)
timeout = click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    help="How long the program may compute at a stretch, in the card's time.",
)
team_cache = click.option(
    "--team-cache", metavar="URL", help="A read-only cache beneath it [default: $IPUFLOW_TEAM_CACHE]."
)
scheduler = click.option(
    "--scheduler", metavar="NAME", help="auto (the default), threads, processes, sync, or a Dask scheduler's address."
)
verify_hits = click.option(
    "--verify-hits", is_flag=True, help="Make again all that is cached, and fail if any of it differs."
)
bootloader = click.option(
    "--bootloader", type=PATH, metavar="FILE", help="A card's tile bootloader [default: the SDK's]."
)
config = click.option("--config", type=PATH, metavar="FILE", help="A card's IPUCFG1 capture [default: $IPU_CONFIG].")
_device = partial(
    click.option, "--device", metavar="sim|/dev/ipuN", show_default=True, help="The simulator, or a card."
)
device = _device(default="sim")
card = _device(default="/dev/ipu0")
