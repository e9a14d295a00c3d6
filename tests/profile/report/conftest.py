"""A real browser, and a report that is open in it."""

import itertools
import shutil

import pytest

# Keeps the outline of each text that is on a canvas now.
RECORD_TEXTS = """
const fillText = CanvasRenderingContext2D.prototype.fillText;
const scale = CanvasRenderingContext2D.prototype.scale;
CanvasRenderingContext2D.prototype.scale = function (...factors) {
  this.canvas.texts = [];
  scale.apply(this, factors);
};
CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
  const size = this.measureText(text);
  const outline = [x - size.actualBoundingBoxLeft, y - 4, x + size.actualBoundingBoxRight, y + 4];
  if (!this.getTransform().b) this.canvas.texts.push([text, ...outline]);
  fillText.call(this, text, x, y);
};
"""


class Report:
    """What tests do with a page. Places on a canvas are fractions of its width and height."""

    def __init__(self, page):
        self.page = page

    def settle(self):
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def text(self, selector):
        self.settle()
        return self.page.inner_text(selector)

    def cells(self, rows):
        return self.page.eval_on_selector_all(rows, "rows => rows.map(row => [...row.cells].map(c => c.textContent))")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.settle()

    def press_until(self, key, is_wanted):
        """`is_wanted` is given the tooltip's facts."""
        for _ in range(100):
            self.page.keyboard.press(key)
            if is_wanted(self.facts()):
                return
        pytest.fail(f"{key} never leads there")

    def point(self, section, across, down):
        canvas = self.page.locator(f"{section} canvas").first
        canvas.scroll_into_view_if_needed()
        box = canvas.bounding_box()
        return box["x"] + across * box["width"], box["y"] + down * box["height"]

    def facts(self, selector="#tooltip"):
        """Its title, and its facts by name. It is empty if the element is hidden."""
        return self.page.eval_on_selector(
            selector,
            """box => box.hidden ? {} : Object.fromEntries([
                ["title", box.firstChild.textContent],
                ...[...box.querySelectorAll("dt")].map(name => [name.textContent, name.nextSibling.innerText]),
            ])""",
        )

    def hover(self, section, across, down):
        self.settle()
        self.page.mouse.move(*self.point(section, across, down))
        return self.facts()

    def pixel(self, section, across, down):
        self.settle()
        return self.page.eval_on_selector(
            f"{section} canvas",
            "(c, [x, y]) => [...c.getContext('2d').getImageData(x * c.width, y * c.height, 1, 1).data].slice(0, 3)",
            [across, down],
        )

    def labels(self, section):
        self.settle()
        return self.page.eval_on_selector(f"{section} canvas", "canvas => canvas.texts")

    def overlapping_labels(self):
        self.settle()
        canvases = self.page.eval_on_selector_all("canvas", "all => all.map(canvas => canvas.texts ?? [])")
        assert any(canvases)
        return [
            (one[0], other[0])
            for texts in canvases
            for one, other in itertools.combinations(texts, 2)
            if one[1] < other[3] and other[1] < one[3] and one[2] < other[4] and other[2] < one[4]
        ]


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
    """Opens a profile's report, or some HTML. The test fails if the page logs an error or asks for another file."""
    page, problems, path = browser.new_page(viewport={"width": 1024, "height": 900}), [], tmp_path / "report.html"
    page.set_default_timeout(20_000)
    page.add_init_script(RECORD_TEXTS)
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))

    def opened(profile):
        path.write_text(profile) if isinstance(profile, str) else profile.write(path)
        page.goto(path.as_uri())
        if page.locator("#view").count():
            page.wait_for_selector("body[data-drawn]")
        return Report(page)

    yield opened
    assert page.evaluate("window.ran") is None
    page.close()
    assert problems == []
