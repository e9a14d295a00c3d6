"""The report in a real browser, in a window of 1,024 pixels."""

import numpy as np
import pytest
import vectors
from helpers import ROOT, normal
from sample_files.layered import layered
from sample_files.profiles import sample, saved

import ipuflow as ipu
from ipuflow import ops
from ipuflow.formats.cards.activities import HOST, CardActivity
from ipuflow.lang import InOut, float32, parallel
from ipuflow.profile.changes.of_recording import overview_of
from ipuflow.profile.report.changes import changes_html
from ipuflow.target import chip

HOSTILE = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1>$data"
ROWS = "#operations tbody tr"
BLUE, RED = [61, 111, 232], [214, 56, 63]


def number(text):
    return int(text.split()[0].replace(",", ""))


@pytest.fixture(scope="module")
def layers():
    return layered(5).run().profile


@ipu.kernel
def halve(y: InOut[float32]):
    for i in parallel(60):
        y[i] = 0.5 * y[i]


@pytest.fixture(scope="module")
def solver():
    """It takes ten passes to bring the sum from 240 to below 0.25, and only four of its six tiles have work."""

    def body(x, _):
        with g.source(f"{'long/' * 30}solver.py:12"):
            x = ipu.tiles.map(halve, x, tiles=range(4), flops=240)
        return [x, ops.sum(x)]

    g = ipu.Graph()
    start = [g.input(HOSTILE, (4, 60), "float32"), ops.zeros(g, (), "float32") + 240]
    g.output("y", g.while_loop(lambda x, total: total > 0.25, body, start)[0])
    return ipu.Pipeline(g, {HOSTILE: np.ones((4, 60), np.float32)}, tiles=6)


def test_the_timeline_of_a_whole_card(show, tmp_path):
    """Tiles in the lower half compute for 1,000 cycles, and the rest for 200; all then exchange until 2,000."""
    physical = chip.physical_tiles().tolist()
    busy = {number: 1000 if tile >= 736 else 200 for tile, number in enumerate(physical)}
    tiles = {
        number: [sample(0, end, operation=HOSTILE, kernel="k"), sample(end, 2000, "exchange", "move", phase=2)]
        for number, end in busy.items()
    }
    report = show(ipu.Profile.read(saved(tmp_path / "p.capnp", tiles)))
    page = report.page
    assert report.text(".badge") == "Measured"
    assert f"{HOSTILE} takes 50% of the run" in report.text(".findings")
    places = [(0.3, 0.7), (0.3, 0.3), (0.8, 0.3)]
    titles = [f"Compute · {HOSTILE}", "At a barrier · move", "Exchange · move"]
    assert [report.hover("#timeline", *place)["title"] for place in places] == titles
    assert [report.pixel("#timeline", *place) for place in places[:2]] == [BLUE, [201, 189, 234]]
    assert {report.hover("#chip", 0.02, down)["Cycles in kernels"] for down in (0.1, 0.8)} == {"200", "1,000"}

    assert report.text("#timeline output") == "Cycles 0 to 2,000 · tiles 0 to 1471"
    page.click("#timeline [aria-label='Zoom in']")
    assert report.text("#timeline output") == "Cycles 500 to 1,500 · tiles 0 to 1471"
    page.mouse.move(*report.point("#timeline", 0.1, 0.7))
    page.mouse.down()
    page.mouse.move(*report.point("#timeline", 0.3, 0.8))
    page.mouse.up()
    assert {report.hover("#timeline", *place)["title"] for place in places} == {titles[0]}
    assert page.is_hidden("#picked")
    page.click("#timeline [aria-label='Reset zoom']")
    assert report.text("#timeline output") == "Cycles 0 to 2,000 · tiles 0 to 1471"

    page.click("#theme")
    page.reload()
    page.wait_for_selector("body[data-drawn]")
    assert report.pixel("#timeline", *places[0]) == [91, 140, 247]


def test_layers_and_kinds_have_totals(show, layers):
    report = show(layers)
    page = report.page
    shown = {row[0].split()[0][:8]: number(row[2]) for row in report.cells(f"{ROWS}[aria-expanded=false]")}
    assert shown == layers.totals("layer").query("layer != 'blocks'").set_index("layer").cycles.to_dict()

    page.fill("#operations [type=search]", "BLOCKS.3 matmul")
    expected = layers.operations.query("layer == 'blocks.3' and kind == 'matmul'")
    ((label, cycles, *_),) = report.cells("#operations tfoot tr")
    assert (label, number(cycles)) == (f"{len(expected)} of {len(layers.operations)} operations", expected.cycles.sum())
    page.click(f"{ROWS}:has-text('matmul: gate + up')")
    details = report.facts("#details")
    assert (details["Scope"], details["Peak"]) == (
        "blocks.3.gated",
        "64 FLOP a tile and cycle: the matrix unit in FP16, with FP32 sums",
    )

    # The same product of every layer is in one place on the roofline, and the picked one is on top.
    (name,) = (label[0] for label in report.labels("#roofline") if "matmul" in label[0])
    assert name == "matmul: gate + up"
    page.focus("#roofline canvas")
    report.press_until("ArrowRight", lambda facts: (facts["title"], facts.get("Scope")) == (name, "blocks.3.gated"))
    dot = page.locator("#roofline .cursor").bounding_box()
    page.mouse.move(dot["x"] + dot["width"] / 2, dot["y"] + dot["height"] / 2)
    assert report.facts()["Scope"] == "blocks.3.gated"
    assert "GFLOP/s" in report.facts()["Speed"]

    page.fill("#operations [type=search]", "")
    page.check("[value=kind]")
    by_kind = layers.totals("kind").sort_values("cycles", ascending=False)
    assert [number(row[2]) for row in report.cells(ROWS)] == by_kind.cycles.tolist()
    report.press("Escape")
    assert report.overlapping_labels() == []


def test_a_quantity_has_one_value(show, solver):
    result = solver.run()
    operations = result.profile.operations.set_index("operation")
    report = show(result.profile)
    page = report.page
    assert report.text(".badge") == "Simulated"
    assert number(report.text(".figures dd")) == result.cycles
    assert report.text("#timeline output").startswith(f"Cycles 0 to {result.cycles:,} ")
    assert number(report.cells("#operations tfoot tr")[0][1]) == result.cycles
    assert report.cells("#loops tbody tr")[0][3] == "10"
    assert report.hover("#timeline", 0.97, 0.5)["Passes"] == "10"
    page.mouse.move(0, 0)

    def on_each_tile(measure):
        page.select_option("#chip select", measure)
        page.focus("#chip canvas")
        values = []
        for _ in range(6):
            report.press("ArrowRight")
            values.append(number(report.facts()[measure]))
        page.focus("#chip select")
        return values

    assert np.mean(on_each_tile("Waiting")) == pytest.approx(operations.waiting.sum(), abs=1)
    assert sum(on_each_tile("Bytes received")) == operations.exchanged_bytes.sum()
    page.click(f"{ROWS}:has-text('halve_0')")
    kernel = operations.loc["halve_0"]
    assert np.mean(on_each_tile("Waiting")) == pytest.approx(kernel.waiting, abs=1)
    assert report.text("#chip output") == f"Waiting {kernel.waiting:,} cycles on the average tile"
    details = report.facts("#details")
    assert [number(details[name]) for name in ("Cycles", "Waiting", "Passes")] == [kernel.cycles, kernel.waiting, 10]
    assert details["Peak"] == "4 FLOP a tile and cycle: FP32 without the matrix unit"

    # Nothing is wider than the window, and it is the start of a long source that is lost.
    assert page.evaluate("[...document.querySelectorAll('html, .scroll')].every(e => e.scrollWidth <= e.clientWidth)")
    cell = page.locator(f"{ROWS}:has-text('halve_0') .source")
    outer, inner = cell.bounding_box(), cell.locator("bdi").bounding_box()
    assert inner["x"] < outer["x"] < inner["x"] + inner["width"] <= outer["x"] + outer["width"]


def test_the_keyboards_tooltip_stays_when_the_pointer_leaves_a_chart(show, solver):
    """That happens, a moment later, whenever the page scrolls from under a resting mouse."""
    report = show(solver.run().profile)
    report.page.focus("#chip canvas")
    report.press("ArrowRight")
    facts = report.facts()
    report.page.dispatch_event("#timeline canvas", "pointerleave")
    assert facts
    assert report.facts() == facts


def test_with_the_keyboard_alone(show, solver):
    profile = solver.run().profile
    report = show(profile)
    page = report.page

    def tab_to(selector):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to("#timeline canvas")
    report.press("ArrowDown", "ArrowDown")
    report.press_until("ArrowRight", lambda facts: "From" in facts)
    facts = report.facts()
    arrived = profile.exchanges.query(f"phase == {facts['Phase']} and receiver == 0")
    assert number(facts["Received"]) == arrived.bytes.sum()
    assert facts["From"].endswith(f" {arrived.sender.max()}")
    assert facts["Shown"] == "the first of the 10 times that this step is taken"

    report.press("+")
    zoomed = report.text("#timeline output")
    assert not zoomed.startswith("Cycles 0 ")
    report.press("ArrowDown", "ArrowDown", "Enter")
    assert report.text("#memory-time .subject") == "Tile 2 over time"
    page.uncheck("#fold input")
    assert report.text("#timeline output") == zoomed

    tab_to(ROWS)
    report.press("ArrowDown", "Enter")
    second = profile.operations.nlargest(2, "cycles").operation.iloc[1]
    assert report.facts("#details")["title"] == report.text("#chip .note") == second
    assert report.text("#picked span") == f"{second}, tile 2"
    report.press("Escape")
    assert (report.facts("#details"), page.is_hidden("#picked")) == ({}, True)

    tab_to("#memory-tiles canvas")
    report.press("ArrowRight", "ArrowRight", "Enter")
    tab_to("#memory-time canvas")
    report.press("ArrowRight", "ArrowLeft", "Enter")
    phase = number(report.text("#memory-list .subject").removeprefix("Tile 1 at phase ").replace(",", " "))
    live = profile.memory.query(f"tile == 1 and kind != 'gap' and first_phase <= {phase} <= last_phase")
    listed = [(row[0], number(row[3])) for row in report.cells("#memory-list tbody tr")]
    assert sorted(listed) == sorted(zip(live.name, live.bytes, strict=True))
    sizes = report.labels("#memory-time")
    report.press("+")
    assert report.labels("#memory-time") != sizes


@pytest.mark.slow
def test_a_rebuild_that_was_mostly_cached(show, solver):
    solver.run()
    result = solver.run(seed=7)
    report = show(result.profile)
    ran = [stage["name"] for stage in result.stages if stage["ran"]]
    assert "load" in ran
    assert "codegen" not in ran
    assert [row[0] for row in report.cells("#build tbody tr") if row[1] != "\N{EN DASH}"] == ran
    assert report.text("#build .note").startswith(f"{len(result.stages) - len(ran)} of {len(result.stages)} came")


def test_a_build_that_does_not_fit(show):
    g = ipu.Graph()
    g.output("y", ops.gelu(g.input(HOSTILE, (1024, 512), "float16")))
    with pytest.raises(ipu.Error) as caught:
        ipu.Pipeline(g, tiles=1).package.compute()
    report = show(caught.value.profile)
    assert report.text(".problem span") == str(caught.value)
    assert [HOSTILE, "no room"] in [row[::4] for row in report.cells("#memory-list tbody tr")]
    assert report.pixel("#memory-tiles", 0.5, 0.1) == RED
    assert report.overlapping_labels() == []


def test_several_cards(show, layers, solver):
    def activity(card, kind, peer, start):
        return CardActivity(0, "run", card, 0, kind, HOSTILE, peer, 4000, 0, start * 1e-6, 100e-6)

    activities = [activity(0, "compute", HOST, 0), activity(0, "send", 1, 100), activity(1, "receive", 0, 200)]
    second = solver.run().profile
    report = show(ipu.Profile._of_cards([layers, second], activities, 123_456))
    assert "123,456 simulated cycles on 2 cards" in report.text("#cards .lead")
    facts = report.hover("#cards", 0.85, 0.55)
    assert (facts["From"], facts["Bytes"], facts["Time, by the model"]) == ("card 0", "4,000", "100 µs, from 200 µs")
    assert number(report.text(".figures dd")) == layers.cycles
    report.page.mouse.click(*report.point("#cards", 0.85, 0.55))
    report.page.wait_for_selector("dt:has-text('Cycles on card 1')")
    assert number(report.text(".figures dd")) == second.cycles
    assert report.text("#timeline output").endswith("tiles 0 to 5")


@pytest.mark.slow
def test_the_report_of_changes(show, layers):
    before = layered(2).run().profile
    html = changes_html(HOSTILE, overview_of(before._recording), overview_of(layers._recording), []).decode()
    report = show(html)
    assert report.text("h1") == HOSTILE
    assert f"was {before.cycles:,}; {layers.cycles - before.cycles:+,}" in report.text(".figures")
    assert ["blocks.4", "\N{EN DASH}"] in [row[:2] for row in report.cells("#layers tbody tr")]
    report.page.click("#kinds th:has-text('Kind')")
    assert [row[0] for row in report.cells("#kinds tbody tr")] == sorted({*layers.operations.kind})


@pytest.mark.slow
def test_a_model_of_a_thousand_operations(show):
    profile = layered(200, tiles=4).run(check=False).profile
    report = show(profile)
    assert len(profile.operations) > 1000
    assert len(report.cells(ROWS)) < 210
    report.page.check("[value=none]")
    report.page.click("#operations .more")
    assert len(report.cells(ROWS)) == len(profile.operations)
    assert report.overlapping_labels() == []


def test_a_released_profile(show):
    profile = ipu.Profile.read(ROOT / "tests/fixtures/0.1.0/profile.capnp")
    report = show(profile)
    assert sorted(number(row[2]) for row in report.cells(ROWS)) == sorted(profile.operations.cycles)
    assert report.cells("#memory-list tbody tr")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["full", "empty"])
def test_reports_of_the_vectors(show, name):
    report = show(ipu.Profile.read(vectors.FOLDER / f"profile-{name}.capnp"))
    assert ("Nothing was timed" in report.text("#timeline")) == (name == "empty")


def test_what_a_notebook_shows(show, rng):
    g = ipu.Graph()
    x = g.input("<b>x</b>", (3, 4), "float16")
    g.output("y", *g.repeat(20, lambda h: [ops.gelu(h)], [x]))
    pipeline = ipu.Pipeline(g, {"<b>x</b>": normal(rng, (3, 4))}, tiles=6)
    shown = [value._repr_html_() for value in (g, pipeline.plan.compute(), pipeline.run().profile)]
    page = show(f"<meta charset=utf-8><link rel=icon href=data:,>{''.join(shown)}").page
    assert page.locator("svg text").all_text_contents()[:2] == ['input "<b>x</b>"', "float16[3, 4]"]
    assert "repeat 20 times" in page.inner_text("body")
    page.click("text=The whole report")
    page.frame_locator("iframe").locator("output:has-text('tiles 0 to 5')").wait_for()
