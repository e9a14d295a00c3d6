"""Text for people to read: counts, and names that are safe to show."""

import re

# What a terminal would obey or XML would refuse: control characters, marks that reorder text, and non-characters.
_UNPRINTABLE = re.compile(
    "\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Write control characters as Python's escapes. Tabs and line ends stay."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """As `printable`, with tabs and line ends escaped too, for a cell of a table."""
    return printable(text.replace("\t", "\\t").replace("\r", "\\r").replace("\n", "\\n"))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun, such as "1 tile" or "1,472 tiles"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"
