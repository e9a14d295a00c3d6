"""What the compiler has to say about the loops of a user's kernel. It travels in a section that is not linked."""

import json
import re
from collections.abc import Callable

from ipuflow.elf.objects import ObjectFile

NOTES_SECTION = ".note.loops"


def line_mark(line: int) -> str:
    """What stands for a line of the kernel's text in a note, until its file and its line there are known."""
    return f"<line {line}>"


def placed(line: int, text: str, place_of: Callable[[int], str]) -> str:
    """A note as users read it. `place_of` names a line of the kernel's text."""
    return f"{place_of(line)}: " + re.sub(r"<line (\d+)>", lambda found: place_of(int(found[1])), text)


def notes_in(obj: ObjectFile) -> list[tuple[int, str]]:
    """For each loop that runs on one worker or is not widened: its line in the kernel's text, and a sentence."""
    sections = (section for section in obj.sections if section.name == NOTES_SECTION)
    return [(line, text) for section in sections for line, text in json.loads(section.data)]
