"""What every report has around its content: the header, the style and the scripts, all in one file."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from ipuflow.base.markup import Markup, joined, tag

_ASSETS = Path(__file__).with_name("assets")
_ORIGINS = {
    "simulated": ("Simulated", "These cycles come from ipuflow's simulator, and not from a card"),
    "measured": ("Measured", "These cycles were measured on a card"),
    "unknown": ("Simulated or measured", "The profile does not say where it ran"),
}


def filled(asset: str, **parts: object) -> Markup:
    """One of the HTML files of assets/. A part is escaped unless it is markup."""
    return Markup(Template(_asset(asset)).substitute({name: joined([part]) for name, part in parts.items()}))


def document(
    title: str, origins: Sequence[str], links: Mapping[str, str], content: Markup, scripts: Sequence[str]
) -> bytes:
    """`links` has the title of each section, by its id. `scripts` are joined into one module."""
    script = "\n".join(_asset(f"{name}.js") for name in scripts)
    badges = (tag("span", _ORIGINS[name][0], class_=f"badge {name}", title=_ORIGINS[name][1]) for name in origins)
    page = filled(
        "page.html",
        title=title,
        origin=joined(badges),
        links=joined(tag("a", text, href=f"#{name}") for name, text in links.items()),
        content=content,
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
    )
    return page.encode(errors="replace")


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
