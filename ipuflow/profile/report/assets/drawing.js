// Colours, text, lines and axes on a canvas.

// The style sheet's colours, as [red, green, blue], for the theme of the moment.
const colours = new Map();
function rgb(name) {
  if (!colours.has(name)) {
    const probe = document.body.appendChild(element("i"));
    probe.style.color = `var(--${name}, var(--idle))`;
    const channels = getComputedStyle(probe).color.match(/[\d.]+/g);
    colours.set(name, channels.slice(0, 3).map(Number));
    probe.remove();
  }
  return colours.get(name);
}
const mix = (from, to, share) => from.map((value, index) => value + share * (to[index] - value));
const paint = (name, strength = 1) => `rgb(${mix(rgb("card"), rgb(name), strength).join(" ")})`;

function swatch(name) {
  const made = element("i", { className: `swatch ${name}` });
  made.style.setProperty("--tint", `var(--${name}, var(--idle))`);
  return made;
}

function showLegend(section, entries) {
  section.querySelector(".legend").append(...entries.map(([name, label]) => element("span", {}, swatch(name), label)));
}

const isInside = (x, y, box) => x >= box.left && x < box.right && y >= box.top && y < box.bottom;
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const boxAround = (x, y, halfWidth, halfHeight = halfWidth) => ({
  left: x - halfWidth,
  right: x + halfWidth,
  top: y - halfHeight,
  bottom: y + halfHeight,
});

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

// The first of some texts that fits in a width, if any does.
const fitting = (context, texts, width) =>
  width > 24 && texts.find((text) => context.measureText(text).width < width - 6);

function writeWithin(context, texts, left, right, y, colour) {
  const text = fitting(context, [texts].flat(), right - left);
  if (text) write(context, text, (left + right) / 2, y, "center", colour);
}

function line(context, points, colour, { width = 1, dash = [] } = {}) {
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  Object.assign(context, { strokeStyle: paint(colour), lineWidth: width }).setLineDash(dash);
  context.stroke();
}

function segment(context, x1, y1, x2, y2, colour, style) {
  const points = [
    [x1, y1],
    [x2, y2],
  ];
  line(context, points, colour, style);
}

function fill(context, { left, right, top, bottom }, style) {
  context.fillStyle = style;
  context.fillRect(left, top, right - left, bottom - top);
}

function clipped(context, box, draw) {
  context.save();
  context.beginPath();
  context.rect(box.left, box.top, box.width, box.height);
  context.clip();
  draw();
  context.restore();
}

// Each axis is a title and a list of [position, label]. A label that would touch the one before is left out.
function drawAxes(context, box, [xTitle, xTicks], [yTitle, yTicks], { grid = false } = {}) {
  let free = 0;
  for (const [x, label] of xTicks) {
    const half = context.measureText(label).width / 2;
    if (x - half < free || x + half > context.canvas.clientWidth) continue;
    free = x + half + 12;
    segment(context, x, grid ? box.top : box.bottom, x, box.bottom + 4, "rule");
    write(context, label, x, box.bottom + 13, "center");
  }
  let last = Infinity;
  for (const [y, label] of yTicks) {
    if (Math.abs(y - last) < 13) continue;
    last = y;
    segment(context, box.left - 4, y, grid ? box.right : box.left, y, "rule");
    write(context, label, box.left - 8, y, "right");
  }
  write(context, xTitle, (box.left + box.right) / 2, box.bottom + 29, "center");
  context.save();
  context.rotate(-Math.PI / 2);
  write(context, yTitle, -(box.top + box.bottom) / 2, 7, "center");
  context.restore();
}
