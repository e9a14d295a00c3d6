"""Rewrite the listings in architecture.md, by running the page's own example. A test fails if they are out of date."""

import re
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("architecture.md")
MOST_LINES = 24
EXAMPLE = re.compile(r"```python\n(.*?)```", re.S)
LISTING = re.compile(r"(?P<heading>`print\((?P<expression>[^`]*)\)`:\n\n```text\n).*?```", re.S)


def page() -> str:
    text = PAGE.read_text()
    names: dict[str, Any] = {}
    exec(EXAMPLE.findall(text)[0], names)

    def listing(found: re.Match[str]) -> str:
        lines = str(eval(found["expression"], names)).splitlines()
        if len(lines) > MOST_LINES:
            lines[MOST_LINES:] = ["..."]
        return found["heading"] + "\n".join(lines) + "\n```"

    return LISTING.sub(listing, text)


if __name__ == "__main__":
    PAGE.write_text(page())
