"""Converting a POPEF of the greatest size."""

import tempfile
from pathlib import Path

from processes import timed


def write_full_size_popef(path):
    """No two tiles share a byte and nothing compresses, which is the worst case."""
    import numpy as np

    from ipuflow.elf.link import Image, LinkedSegment
    from ipuflow.elf.write import write_executable
    from ipuflow.formats.popef import write_popef

    rng = np.random.default_rng(0)
    tiles = (Image(0x4C010, (LinkedSegment(0x4C010, rng.bytes(643 * 992)),), {}) for _ in range(1472))
    Path(path).write_bytes(write_popef(list(map(write_executable, tiles))))


def conversions(folder):
    popef = folder / "full.popef"
    # In a process of its own, since a child's peak memory starts at its parent's.
    timed("-c", f"import conversion; conversion.write_full_size_popef({str(popef)!r})")
    (folder / "pipeline.py").write_text(
        f"import ipuflow as ipu\nconversion = ipu.baremetal.convert(ipu.File({str(popef)!r}))\n"
        "pipeline = dict(enumerate(conversion.frames))\n"
    )
    frames = (
        f"from ipuflow.cli.images import *\nfolder = Path({str(folder)!r})\n"
        "for row in range(23): write_frames(folder / 'out', 64 * row, 64, folder / 'frames')"
    )
    for name, command in (
        ("popef-to-ipuimg", ("-m", "ipuflow", "popef-to-ipuimg", popef, folder / "out")),
        ("bootloader-frames, all 23 rows", ("-c", frames)),
        (
            "POPEF to frames, as cached stages",
            ("-m", "ipuflow", "run", folder / "pipeline.py", "--cache", folder / "cache"),
        ),
    ):
        seconds, memory, output, _ = timed(*command)
        yield (
            f"{popef.stat().st_size / 1e6:.0f} MB: {name}",
            f"{seconds:.1f} s, {memory:.2f} GB" if output else "FAILED",
        )


def measure():
    with tempfile.TemporaryDirectory() as name:
        yield from conversions(Path(name))
