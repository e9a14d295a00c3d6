"""The report in a real browser."""

import shutil

import numpy as np
import pytest
import vectors
from helpers import normal
from sample_files.profiles import sample, saved

import ipuflow as ipu
from ipuflow.target import chip

HOSTILE = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1>$data"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as launched:
        yield launched


@pytest.fixture
def show(browser, tmp_path):
    """Opens a profile's report. The test fails if the page logs an error or asks for anything but itself."""
    page, problems, path = browser.new_page(viewport={"width": 1280, "height": 2600}), [], tmp_path / "report.html"
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))

    def opened(profile):
        path.write_text(profile) if isinstance(profile, str) else profile.write(path)
        page.goto(path.as_uri())
        if not isinstance(profile, str):
            page.wait_for_selector("body[data-drawn]")
        return page

    yield opened
    assert page.evaluate("window.ran") is None
    page.close()
    assert problems == []


@pytest.fixture(scope="module")
def pipeline():
    rng, g = np.random.default_rng(0), ipu.Graph()
    x, w = g.input("x", (48, 64), "float16"), g.parameter(HOSTILE, normal(rng, (64, 64), scale=0.1))
    (y,) = g.repeat(20, lambda h, w: [ipu.ops.gelu(h @ w)], [x], [w])
    g.output("y", y)
    return ipu.Pipeline(g, {"x": normal(rng, (48, 64))}, tiles=6)


def point(page, section, across, down):
    box = page.locator(f"{section} canvas").first.bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def hovering(page, *where):
    page.mouse.move(*point(page, *where))
    return page.inner_text("#tooltip") if page.is_visible("#tooltip") else ""


def settled(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    return page


def pixel(page, across, down):
    return settled(page).eval_on_selector(
        "#timeline canvas",
        "(c, [x, y]) => [...c.getContext('2d').getImageData(x * c.width, y * c.height, 1, 1).data].slice(0, 3)",
        [across, down],
    )


def test_the_timeline_of_a_whole_chip(show, tmp_path):
    """Tiles in the lower half compute for 1,000 cycles, and the rest for 200; all then exchange until 2,000."""
    physical = chip.physical_tiles().tolist()
    busy = {number: 1000 if tile >= 736 else 200 for tile, number in enumerate(physical)}
    tiles = {
        number: [sample(0, end, operation=HOSTILE, kernel="k"), sample(end, 2000, "exchange", "move", phase=2)]
        for number, end in busy.items()
    }
    page = show(ipu.Profile.read(saved(tmp_path / "p.capnp", tiles)))
    assert page.inner_text(".badge") == "Measured"
    assert f"{HOSTILE} takes 50% of the run" in page.inner_text(".findings")
    places = [(0.3, 0.7), (0.3, 0.3), (0.8, 0.3)]
    assert [hovering(page, "#timeline", *each).splitlines()[0] for each in places] == [
        f"Compute · {HOSTILE}",
        "Sync · move",
        "Exchange · move",
    ]
    assert [pixel(page, *each) for each in places] == [[61, 111, 232], [201, 189, 234], [242, 147, 49]]
    page.click("#theme")
    assert pixel(page, *places[0]) == [91, 140, 247]

    assert page.inner_text("output") == "Cycles 0 to 2,000 · tiles 0 to 1471"
    page.click("#zoom-in")
    assert settled(page).inner_text("output") == "Cycles 500 to 1,500 · tiles 0 to 1471"
    page.mouse.move(*point(page, "#timeline", 0.1, 0.7))
    page.mouse.down()
    page.mouse.move(*point(page, "#timeline", 0.3, 0.8))
    page.mouse.up()
    assert {hovering(settled(page), "#timeline", *each).splitlines()[0] for each in places} == {f"Compute · {HOSTILE}"}
    page.mouse.dblclick(*point(page, "#timeline", 0.5, 0.5))
    assert settled(page).inner_text("output") == "Cycles 0 to 2,000 · tiles 0 to 1471"
    assert {hovering(page, "#chip", 0.02, down).split()[-1] for down in (0.1, 0.8)} == {"200", "1,000"}


def test_the_report_of_a_run(show, pipeline):
    result = pipeline.run()
    page, operations = show(result.profile), result.profile.operations
    assert page.inner_text(".badge") == "Simulated"
    assert f"{result.cycles:,}" in page.inner_text(".figures")
    assert page.locator("#build td:first-child").all_inner_texts() == [each["name"] for each in result.stages]

    names = page.locator("#operations tbody td:first-child")
    by_cycles = operations.sort_values("cycles", ascending=False, kind="stable").operation.tolist()
    assert names.all_inner_texts() == by_cycles
    page.click("#operations th:has-text('Operation')")
    assert names.all_inner_texts() == sorted(by_cycles)
    names.first.click()
    assert settled(page).inner_text("#chip .note") == min(by_cycles)

    assert "Later passes" not in hovering(page, "#timeline", 0.5, 0.3)
    page.uncheck("#fold input")
    assert "Later passes" in hovering(settled(page), "#timeline", 0.5, 0.3)
    page.mouse.click(*point(page, "#memory-tiles", 0.97, 0.5))
    assert settled(page).inner_text("#memory-time .subject") == "Tile 5 over time"
    assert "Tensors" in hovering(page, "#memory-tiles", 0.5, 0.5)
    assert page.locator("canvas").count() == 5


def test_the_report_of_a_build_that_does_not_fit(show):
    g = ipu.Graph()
    g.output("y", ipu.ops.gelu(g.input(HOSTILE, (1024, 512), "float16")))
    with pytest.raises(ipu.Error) as caught:
        ipu.Pipeline(g, tiles=1).package.compute()
    page = show(caught.value.profile)
    assert page.inner_text(".problem span") == str(caught.value)
    assert HOSTILE in {hovering(page, "#memory-time", 0.2, down).partition("\n")[0] for down in (0.2, 0.7)}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["full", "empty"])
def test_reports_of_the_vectors(show, name):
    page = show(ipu.Profile.read(vectors.FOLDER / f"profile-{name}.capnp"))
    assert ("Nothing was timed" in page.inner_text("#timeline")) == (name == "empty")


def test_what_a_notebook_shows(show, pipeline):
    g = ipu.Graph()
    g.output("y", ipu.ops.gelu(g.input("<b>x</b>", (3, 4), "float32")))
    shown = [each._repr_html_() for each in (g, pipeline.plan.compute(), pipeline.run().profile)]
    page = show(f"<meta charset=utf-8><link rel=icon href=data:,>{''.join(shown)}")
    assert page.locator("svg text").all_text_contents()[:4] == [
        'input "<b>x</b>"',
        "float32[3, 4]",
        "gelu_0",
        "float32[3, 4]",
    ]
    assert "repeat 20 times" in page.inner_text("body")
    page.click("text=The whole report")
    page.frame_locator("iframe").locator("output:has-text('tiles 0 to 5')").wait_for()
