"""device/*.S to objects."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ipuflow.cache.artifacts import stage

if TYPE_CHECKING:
    from ipuflow.elf.objects import ObjectFile


def device_files() -> dict[str, str]:
    """Every file that could be included is an input, so a new one that shadows another is noticed too."""
    folder = Path(__file__).parents[2] / "device"
    files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
    return {name: file.read_text("utf-8", "replace") for name, file in files.items() if not file.name.startswith(".")}


@stage
def assemble(files: dict[str, str]) -> tuple[ObjectFile, ...]:
    from ipuflow.compiler.memory.runtime import assemble_device

    return assemble_device(files)
