"""What the compiler has to say about the loops of a user's kernel. It travels in a section that is not linked."""

import json

from ipuflow.elf.objects import ObjectFile

NOTES_SECTION = ".note.loops"


def notes_in(obj: ObjectFile) -> list[tuple[int, str]]:
    """For each loop that runs on one worker or is not widened: its line in the kernel's text, and a sentence."""
    sections = (section for section in obj.sections if section.name == NOTES_SECTION)
    return [(line, text) for section in sections for line, text in json.loads(section.data)]
