// What the charts share: colours, numbers, axes, canvases and the tooltip.

const whole = (value) => Math.round(value).toLocaleString("en-US");
const brief = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 }).format;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const greatest = (values, least = 0) => values.reduce((a, b) => Math.max(a, b), least);
const range = (length) => Array.from({ length }, (_, index) => index);

function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children); // as text, never as markup
  return made;
}

// The style sheet's colours, as [red, green, blue], for the theme of the moment.
const colours = new Map();
function rgb(name) {
  if (!colours.has(name)) {
    const probe = document.body.appendChild(element("i"));
    probe.style.color = `var(--${name}, var(--idle))`;
    colours.set(
      name,
      getComputedStyle(probe)
        .color.match(/[\d.]+/g)
        .slice(0, 3)
        .map(Number),
    );
    probe.remove();
  }
  return colours.get(name);
}
const mix = (from, to, share) => from.map((value, index) => value + share * (to[index] - value));
const css = (colour) => `rgb(${colour.join(" ")})`;
const paint = (name, strength = 1) => css(mix(rgb("card"), rgb(name), strength));

function swatch(name) {
  const made = element("i", { className: "swatch" });
  made.style.background = `var(--${name}, var(--idle))`;
  return made;
}

function showLegend(section, entries) {
  section.querySelector(".legend").append(...entries.map(([name, label]) => element("span", {}, swatch(name), label)));
}

function showAbsent(section, message) {
  section.replaceChildren(
    element("div", { className: "heading" }, section.querySelector("h2")),
    element("p", { className: "absent" }, message),
  );
}

// `content` is { title, colour, facts }, or null for none. Facts that are empty are left out.
function showTooltip(event, content) {
  const tooltip = document.getElementById("tooltip");
  tooltip.hidden = !content;
  if (!content) return;
  const facts = Object.entries(content.facts).filter(([, value]) => value);
  tooltip.replaceChildren(
    element("strong", {}, content.colour ? swatch(content.colour) : "", content.title),
    element("dl", {}, ...facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)])),
  );
  tooltip.style.left = tooltip.style.top = "0";
  const beside = (at, size, room) => `${Math.max(0, at + 16 + size > room ? at - 16 - size : at + 16)}px`;
  const { offsetWidth, offsetHeight } = tooltip;
  tooltip.style.left = beside(event.clientX, offsetWidth, innerWidth);
  tooltip.style.top = beside(event.clientY, offsetHeight, innerHeight);
}

// A canvas that is drawn again when its size, the theme or the reader's choice changes.
// `draw` gets the context and the box inside the margins; `describe` and `click` get a point and that box.
function chart(canvas, margins, { draw, describe, click }) {
  const box = {};
  let isDue = false;

  function drawNow() {
    isDue = false;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    Object.assign(box, {
      left: margins.left,
      top: margins.top,
      right: width - margins.right,
      bottom: height - margins.bottom,
    });
    Object.assign(box, { width: box.right - box.left, height: box.bottom - box.top });
    if (box.width < 1 || box.height < 1) return;
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    context.textBaseline = "middle";
    draw(context, box);
  }

  function redraw() {
    if (!isDue) requestAnimationFrame(drawNow);
    isDue = true;
  }

  new ResizeObserver(drawNow).observe(canvas);
  listeners.push(redraw);
  canvas.addEventListener("pointermove", (event) =>
    showTooltip(event, event.buttons ? null : describe(event.offsetX, event.offsetY, box)),
  );
  canvas.addEventListener("pointerleave", (event) => showTooltip(event, null));
  canvas.addEventListener("click", (event) => click?.(event.offsetX, event.offsetY, box));
  return { box, redraw };
}

const isInside = (x, y, box) => x >= box.left && x < box.right && y >= box.top && y < box.bottom;

// Round whole numbers from `low` to `high`, about `count` of them.
function ticks(low, high, count) {
  const rough = Math.max(1, (high - low) / Math.max(1, count));
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  const first = Math.ceil(low / step);
  return range(Math.max(0, Math.floor(high / step) - first + 1)).map((index) => (first + index) * step + 0);
}

function write(context, text, x, y, align = "left", colour = "faint") {
  context.textAlign = align;
  context.fillStyle = paint(colour);
  context.fillText(text, x, y);
}

function writeWithin(context, text, left, right, y, colour) {
  if (right - left > 24 && context.measureText(text).width < right - left - 6) {
    write(context, text, (left + right) / 2, y, "center", colour);
  }
}

function line(context, points, colour, { width = 1, dash = [] } = {}) {
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  Object.assign(context, { strokeStyle: paint(colour), lineWidth: width }).setLineDash(dash);
  context.stroke();
}

// Each axis is a title and a list of [position, label].
function drawAxes(context, box, [xTitle, xTicks], [yTitle, yTicks], { grid = false } = {}) {
  let free = -Infinity;
  for (const [x, label] of xTicks) {
    const half = context.measureText(label).width / 2;
    if (x - half < free || x + half > context.canvas.clientWidth) continue;
    free = x + half + 12;
    line(
      context,
      [
        [x, grid ? box.top : box.bottom],
        [x, box.bottom + 4],
      ],
      "rule",
    );
    write(context, label, x, box.bottom + 13, "center");
  }
  for (const [y, label] of yTicks) {
    line(
      context,
      [
        [box.left - 4, y],
        [grid ? box.right : box.left, y],
      ],
      "rule",
    );
    write(context, label, box.left - 8, y, "right");
  }
  write(context, xTitle, (box.left + box.right) / 2, box.bottom + 29, "center");
  context.save();
  context.rotate(-Math.PI / 2);
  write(context, yTitle, -(box.top + box.bottom) / 2, 7, "center");
  context.restore();
}

function tileName(tiles, row) {
  return `${tiles.number[row]} (physical ${tiles.physical[row]})`;
}
