"""Prints the figures of docs/performance.md, and asserts nothing. Name some topics to run only those.

A topic is a module, here or in toolchain/, whose `measure()` yields what it measured, and the figure.
Each runs in a fresh process.
"""

import subprocess
import sys
from pathlib import Path

from processes import timed

HERE = Path(__file__).resolve().parent
FIRST = ["commands", "simulator", "scaling", "planner"]
SHOW = """
import sys
sys.path.append("toolchain")
for what, figure in __import__({!r}).measure():
    print(f"  {{what:<64}} {{figure}}", flush=True)
"""

if __name__ == "__main__":
    found = sorted(path.stem for path in HERE.rglob("*.py") if "\ndef measure(" in path.read_text())
    topics, failed = sys.argv[1:] or list(dict.fromkeys([*FIRST, *found])), False
    if unknown := set(topics) - set(found):
        sys.exit(f"there is no topic {', '.join(unknown)}; the topics are {', '.join(found)}")
    for topic in topics:
        print(f"{topic} (yardstick: {timed('-c', 'sum(i*i for i in range(20_000_000))')[0]:.2f} s)", flush=True)
        failed |= bool(subprocess.call([sys.executable, "-c", SHOW.format(topic)], cwd=HERE))
    sys.exit(failed)
