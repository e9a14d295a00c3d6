// Zooming and moving a chart.

// The part of an axis that is in view. It stays within 0 to `length`, and is at least `least` long.
class Extent {
  constructor(length, least) {
    this.least = least;
    this.length = length;
    this.from = 0;
    this.to = length;
  }

  get size() {
    return this.to - this.from;
  }

  show(from, to) {
    const size = clamp(to - from, Math.min(this.least, this.length), this.length);
    this.from = clamp((from + to - size) / 2, 0, this.length - size);
    this.to = this.from + size;
  }

  // Between two fractions of what is in view now.
  narrow([from, to]) {
    this.show(this.from + from * this.size, this.from + to * this.size);
  }

  // Move, if need be, to have some of a stretch in view. Returns whether it has moved.
  reveal(from, to) {
    if (to > this.from && from < this.to) return false;
    this.show(from - this.size / 2, from + this.size / 2);
    return true;
  }

  // For an axis that has become another length. All of it stays in view, if it was.
  resize(length) {
    const isWhole = this.size >= this.length;
    this.length = length;
    this.show(isWhole ? 0 : this.from, isWhole ? length : this.to);
  }

  fraction(value) {
    return (value - this.from) / this.size;
  }

  at(fraction) {
    return this.from + fraction * this.size;
  }
}

// `across` and `down` are the extents of a chart's axes. `area` holds its canvas, and gets the buttons.
function steer(area, { box, redraw }, across, down, { risesUpward = false, buttonsZoomBoth = false } = {}) {
  const ALL = [0, 1];
  const FAR_OUT = [-1e15, 1e15];
  const canvas = area.querySelector("canvas");
  const around = (centre, factor) => [centre * (1 - factor), centre + (1 - centre) * factor];
  const shifted = (by) => [by, 1 + by];
  const point = (event) => [
    clamp((event.offsetX - box.left) / box.width, 0, 1),
    clamp((event.offsetY - box.top) / box.height, 0, 1),
  ];

  function show(horizontal, [top, bottom]) {
    across.narrow(horizontal);
    down.narrow(risesUpward ? [1 - bottom, 1 - top] : [top, bottom]);
    redraw();
  }

  const zoomIn = () => show(around(0.5, 0.5), buttonsZoomBoth ? around(0.5, 0.5) : ALL);
  const zoomOut = () => show(around(0.5, 2), around(0.5, 2));
  const reset = () => show(FAR_OUT, FAR_OUT);
  const button = (text, ariaLabel, onclick) => element("button", { className: "control", ariaLabel, onclick }, text);
  area
    .querySelector(".controls")
    .append(button("−", "Zoom out", zoomOut), button("+", "Zoom in", zoomIn), button("Reset", "Reset zoom", reset));
  canvas.addEventListener("dblclick", reset);

  const zoomKeys = { "+": zoomIn, "=": zoomIn, "-": zoomOut, 0: reset };
  canvas.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey) return;
    if (event.shiftKey && ARROWS[event.key]) show(...ARROWS[event.key].map((step) => shifted(0.2 * step)));
    else if (zoomKeys[event.key]) zoomKeys[event.key]();
    else return;
    event.preventDefault();
  });

  canvas.addEventListener("wheel", (event) => {
    const [x, y] = point(event);
    const factor = Math.exp(clamp(event.deltaY, -100, 100) / 250);
    if (event.ctrlKey || event.metaKey) show(around(x, factor), ALL);
    else if (event.altKey) show(ALL, around(y, factor));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) show(shifted(event.deltaX / box.width), ALL);
    else return; // the page scrolls
    event.preventDefault();
  });

  // A drag that is nearly level, or nearly upright, leaves the other direction as it is.
  const brush = canvas.parentElement.appendChild(element("div", { className: "brush", hidden: true }));
  let anchor = null;
  function dragged(event) {
    return point(event).map((now, index) => {
      const isLong = Math.abs(now - anchor[index]) * [box.width, box.height][index] > 8;
      return isLong ? [Math.min(now, anchor[index]), Math.max(now, anchor[index])] : ALL;
    });
  }
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button || event.offsetY < box.top) return;
    anchor = point(event);
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!anchor) return;
    if (event.shiftKey) {
      const [x, y] = point(event);
      show(shifted(anchor[0] - x), shifted(anchor[1] - y));
      anchor = [x, y];
      return;
    }
    const [horizontal, vertical] = dragged(event);
    brush.hidden = horizontal === ALL && vertical === ALL;
    Object.assign(brush.style, {
      left: `${box.left + horizontal[0] * box.width}px`,
      width: `${(horizontal[1] - horizontal[0]) * box.width}px`,
      top: `${box.top + vertical[0] * box.height}px`,
      height: `${(vertical[1] - vertical[0]) * box.height}px`,
    });
  });
  canvas.addEventListener("pointerup", (event) => anchor && show(...dragged(event)));
  canvas.addEventListener("lostpointercapture", () => {
    anchor = null;
    brush.hidden = true;
  });
}
