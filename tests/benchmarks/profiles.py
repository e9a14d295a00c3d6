"""What profiles cost: to take, to load and to draw."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ipuflow.formats import messages

MLP = Path(__file__).resolve().parents[2] / "pipelines" / "mlp.py"
TILES, STEPS = 1472, 680

LOAD = """
import resource, sys, time
import ipuflow as ipu
profile = ipu.Profile.read(sys.argv[1])
rows = len(profile.steps), len(profile.operations), len(profile.exchanges), len(profile.memory)
usage = resource.getrusage(resource.RUSAGE_SELF)
print(rows[0], usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)
"""


def foreign_profile(path: Path) -> None:
    """A million samples as pycapnp writes them: in several segments, each with its own copy of every text."""

    def step(index: int) -> dict:
        common = {"localIndex": index, "phase": index, "operation": f"layer.{index // 20}.op{index % 20 // 4}"}
        if index % 4 == 0:
            activities = [{"kind": kind, "startCycle": 5, "endCycle": 90} for kind in ("send", "receive")]
            return common | {"kind": "exchange", "exchangeActivities": activities, "exchangeEventCycles": 99}
        metadata = [{"name": "reason", "value": "operator"}, {"name": "block", "value": str(16 << index % 3)}]
        return common | {"kind": "compute", "kernel": f"kernel_{index % 7}", "metadata": metadata}

    schema, rng = messages.schema("profile.capnp"), np.random.default_rng(0)
    template = schema.TileProfile.new_message(samples=[{"step": step(index)} for index in range(STEPS)])
    message = schema.Profile.new_message(schemaVersion=5, clockHz=1_500_000_000)
    for number, tile in enumerate(message.init("tiles", TILES)):
        tile.physicalTile, tile.samples = number, template.samples
        stamps = ((2**32 - 99_999 + 1000 * np.arange(STEPS + 1) + rng.integers(500, size=STEPS + 1)) % 2**32).tolist()
        for sample, start, end in zip(tile.samples, stamps, stamps[1:], strict=False):
            sample.startCycle, sample.endCycle = start, end
    with path.open("wb") as stream:
        message.write(stream)


def python(*arguments: object) -> str:
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True).stdout


def loading(what: str, path: Path) -> tuple[str, str]:
    rows, seconds, memory = python("-c", LOAD, path).split()
    size = f"{int(rows):,} samples, {path.stat().st_size / 1e6:.0f} MB"
    return (
        f"{what} to dataframes, with imports ({size})",
        f"{float(seconds):.1f} CPU s, {float(memory):.2f} GB (target 3 s, 1 GB)",
    )


def drawing(path: Path) -> str:
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        return "not drawn, since there is no chromium on PATH"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:

        def seconds() -> tuple[float, float]:
            """From navigation to the first frame of charts: on the clock, and in the page's process."""
            with browser.new_page() as page:
                session = page.context.new_cdp_session(page)
                session.send("Performance.enable")
                page.goto(path.as_uri())
                drawn = int(page.wait_for_selector("body[data-drawn]").get_attribute("data-drawn")) / 1000
                metrics = {each["name"]: each["value"] for each in session.send("Performance.getMetrics")["metrics"]}
                return drawn, metrics["ProcessTime"]

        return "drawn in {:.2f} s, {:.2f} CPU s".format(*sorted(seconds() for _ in range(3))[1])


def overhead() -> Iterator[tuple[str, str]]:
    """Of stamping each step, against stamping only the call's two ends."""
    import runpy

    import ipuflow as ipu

    names = runpy.run_path(str(MLP))
    steps, overall = (
        ipu.Pipeline(names["g"], names["inputs"], profiling=profiling).run(check=False)
        for profiling in ("steps", "overall")
    )
    count, extra = steps.profile.steps.phase.nunique(), steps.cycles - overall.cycles
    figure = f"{extra:,} simulated cycles in {count} steps: {extra / count:.0f} a step, {extra / overall.cycles:.2%}"
    yield "overhead of profiling the MLP by step", figure


def thousand_operations(path: Path) -> str:
    """Writes the report of 500 dense layers on all the tiles. Their widths vary, so that they are not rolled."""
    import ipuflow as ipu

    rng, g = np.random.default_rng(0), ipu.Graph()
    x = g.input("x", (256, 64), "float16")
    for layer, width in enumerate(rng.choice([48, 64, 80], 500)):
        with g.scope(f"block.{layer // 10}.dense.{layer % 10}"):
            weights = rng.normal(0, x.shape[1] ** -0.5, (x.shape[1], width)).astype(np.float16)
            x = ipu.ops.tanh(x @ g.parameter(f"w{layer}", weights))
    g.output("y", x)
    profile = ipu.Pipeline(g, {"x": np.ones((256, 64), np.float16)}).run(check=False).profile
    profile.write(path)
    return f"{len(profile.operations):,} operations, {len(profile.steps):,} samples"


def measure() -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        foreign_profile(folder / "foreign.capnp")
        yield loading("ipu-stack's form of profile", folder / "foreign.capnp")
        python("-m", "ipuflow", "profile-export", folder / "foreign.capnp", "-o", folder / "ours.capnp")
        yield loading("our form of profile", folder / "ours.capnp")
        python("-m", "ipuflow", "profile-render", folder / "ours.capnp", "-o", folder / "million.html")
        yield (
            "its report",
            f"{(folder / 'million.html').stat().st_size / 1e6:.1f} MB, {drawing(folder / 'million.html')}",
        )

        python("-m", "ipuflow", "run", MLP, "--no-check", "--out", folder)
        size = (folder / "profile.html").stat().st_size / 1e6
        yield "the MLP's report", f"{size:.2f} MB, {drawing(folder / 'profile.html')} (target 5 MB, 2 s)"

        size_of_model = thousand_operations(report := folder / "thousand.html")
        yield f"the report of {size_of_model}", f"{report.stat().st_size / 1e6:.1f} MB, {drawing(report)} (target 3 s)"
    yield from overhead()


if __name__ == "__main__":
    for what, figure in measure():
        print(f"{what}: {figure}", flush=True)
