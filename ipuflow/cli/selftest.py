"""The command `device-selftest`."""

import json
import sys
from pathlib import Path
from typing import Any

from ipuflow.cli.arguments import write_output
from ipuflow.cli.display import show
from ipuflow.selftest.card import CardUnderTest
from ipuflow.selftest.report import take_steps
from ipuflow.session.devices import checked_name


def run(
    device: str, sdk: Path | None, bootloader: Path | None, config: Path | None, output: Path, as_json: bool
) -> None:
    stream = sys.stderr if as_json else sys.stdout

    def save(record: dict[str, Any]) -> None:
        write_output(output, [json.dumps(record, indent=2).encode(), b"\n"])

    def tell(line: str) -> None:
        show(line, stream)
        stream.flush()

    record = take_steps(CardUnderTest(checked_name(device), sdk, bootloader, config), save, tell)
    if record["simulated"]:
        tell("This was the simulator, so it says nothing of any card.")
    tell(f"{output} has all of this, and nothing private. Attach it to a bug report.")
    tell(f"deviceSelftest={record['deviceSelftest']}")
    if as_json:
        print(json.dumps(record, indent=2))
    if record["deviceSelftest"] != "PASS":
        raise SystemExit(1)
