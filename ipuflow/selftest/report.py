"""Taking the steps until one fails, and the record of that for a bug report."""

import importlib.metadata
import os
import platform
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ipuflow.base.errors import Error
from ipuflow.selftest.card import CardUnderTest
from ipuflow.selftest.steps import STEPS
from ipuflow.session.devices import SIMULATORS

VERSION = 1
_ABSOLUTE_PATH = re.compile(r"(?<![\w.$])(?!/dev/ipu\d)~?/[^\s:;,\"')]+")
_PATH_VARIABLES = "POPLAR_SDK_ENABLED", "IPU_CONFIG", "IPUFLOW_CACHE"


def take_steps(
    card: CardUnderTest, save: Callable[[dict[str, Any]], None], tell: Callable[[str], None]
) -> dict[str, Any]:
    """The record is saved before each step too, so it names one that hangs the machine. `tell` gets lines to print."""
    steps = [{"name": step.name, "outcome": "not run"} for step in STEPS]
    record: dict[str, Any] = {
        "format": "ipuflow-selftest",
        "version": VERSION,
        "ipuflow": importlib.metadata.version("ipuflow"),
        "python": platform.python_version(),
        "machine": platform.machine(),
        "device": card.name,
        "simulated": card.name in SIMULATORS,
        "steps": steps,
        "deviceSelftest": "FAIL",
    }
    for step, entry in zip(STEPS, steps, strict=True):
        entry["outcome"] = "started"
        save(record)
        try:
            seen = step.attempt(card)
        except Error as error:
            entry.update(outcome="FAIL", detail=without_paths(str(error), card), meaning=step.meaning)
            tell(f"FAIL  {step.name}: {error}\n\n{step.meaning}")
            break
        entry.update(outcome="PASS", detail=seen)
        tell(f"PASS  {step.name}: {seen}")
    else:
        record["deviceSelftest"] = "PASS"
    save(record)
    return record


def without_paths(text: str, card: CardUnderTest) -> str:
    """Paths are all that an error gives away about its user. The known ones may be relative, or have spaces."""
    places = [card.sdk, card.bootloader, card.config, *map(os.environ.get, _PATH_VARIABLES), Path.home()]
    for place in sorted((str(Path(place)) for place in places if place), key=len, reverse=True):
        if Path(place).name:
            text = re.sub(rf"(?<![\w-]){re.escape(place)}(?![\w-])[^\s:;,]*", "<path>", text)
    return _ABSOLUTE_PATH.sub("<path>", text)
