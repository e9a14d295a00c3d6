// A canvas whose items can be reached by the pointer and by the keyboard alike.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function hideTooltip() {
  document.getElementById("tooltip").hidden = true;
}

// Beside a point of the window.
function showTooltip(x, y, { title, colour, facts }) {
  const tooltip = document.getElementById("tooltip");
  tooltip.hidden = false;
  tooltip.replaceChildren(element("strong", {}, colour ? swatch(colour) : "", title), factList(facts));
  tooltip.style.left = tooltip.style.top = "0";
  const beside = (at, size, room) => `${Math.max(0, at + 16 + size > room ? at - 16 - size : at + 16)}px`;
  const { offsetWidth, offsetHeight } = tooltip;
  tooltip.style.left = beside(x, offsetWidth, innerWidth);
  tooltip.style.top = beside(y, offsetHeight, innerHeight);
}

// It is drawn again when its size, the theme or the reader's choice changes. `box` is the part inside the margins.
//
//   draw(context, box)
//   itemAt(x, y, box)            the item at a point, or null
//   move(item, across, down)     the item to which an arrow key leads. `item` is null at first
//   locate(item, box)            its outline
//   describe(item)               its tooltip: { title, colour, facts }
//   pick(item)                   what a click on it does, or Enter
function chart(canvas, margins, { draw, itemAt, move, locate, describe, pick }) {
  const box = {};
  const cursor = element("div", { className: "cursor", hidden: true });
  let current = null; // the item that the keyboard is on
  let isDue = false;
  canvas.tabIndex = 0;
  canvas.setAttribute("aria-describedby", "tooltip");
  canvas.parentElement.append(cursor);

  function drawNow() {
    isDue = false;
    box.left = margins.left;
    box.top = margins.top;
    box.right = canvas.clientWidth - margins.right;
    box.bottom = canvas.clientHeight - margins.bottom;
    box.width = box.right - box.left;
    box.height = box.bottom - box.top;
    if (box.width < 1 || box.height < 1) return;
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    context.textBaseline = "middle";
    draw(context, box);
    showCursor();
  }

  function redraw() {
    if (!isDue) requestAnimationFrame(drawNow);
    isDue = true;
  }

  function showCursor() {
    cursor.hidden = current === null;
    if (current === null) return;
    const outline = locate(current, box);
    const [left, right] = [outline.left, outline.right].map((x) => clamp(x, box.left, box.right));
    const [top, bottom] = [outline.top, outline.bottom].map((y) => clamp(y, 0, box.bottom));
    const size = { left, top, width: right - left, height: bottom - top };
    for (const [name, pixels] of Object.entries(size)) cursor.style[name] = `${pixels}px`;
    const corner = canvas.getBoundingClientRect();
    showTooltip(corner.left + right, corner.top + bottom, describe(current));
  }

  function leave() {
    current = null;
    showCursor();
    hideTooltip();
  }

  canvas.addEventListener("keydown", (event) => {
    if (event.key === "Escape") return leave();
    if (event.shiftKey || event.ctrlKey || event.metaKey || event.altKey) return;
    if (ARROWS[event.key]) current = move(current, ...ARROWS[event.key]) ?? current;
    else if ((event.key === "Enter" || event.key === " ") && current !== null) pick(current);
    else return;
    event.preventDefault();
    showCursor();
  });
  canvas.addEventListener("pointermove", (event) => {
    const item = event.buttons ? null : itemAt(event.offsetX, event.offsetY, box);
    if (item === null) hideTooltip();
    else showTooltip(event.clientX, event.clientY, describe(item));
  });

  // The end of a drag is no click.
  let pressed = null;
  canvas.addEventListener("pointerdown", (event) => {
    pressed = event;
    leave();
  });
  canvas.addEventListener("click", (event) => {
    const isDrag = pressed && Math.hypot(event.clientX - pressed.clientX, event.clientY - pressed.clientY) > 4;
    const item = isDrag ? null : itemAt(event.offsetX, event.offsetY, box);
    if (item !== null) pick(item);
  });
  canvas.addEventListener("pointerleave", () => {
    // Moving the focus scrolls the page from under a resting mouse, and the tooltip is then the keyboard's.
    if (!document.querySelector(".cursor:not([hidden])")) hideTooltip();
  });
  canvas.addEventListener("blur", leave);
  new ResizeObserver(() => {
    const isAsDrawn =
      box.right === canvas.clientWidth - margins.right && box.bottom === canvas.clientHeight - margins.bottom;
    if (!isAsDrawn) drawNow();
  }).observe(canvas);
  onChoice(canvas, redraw);
  return { box, redraw };
}
