// Zooming and moving the timeline. `show` is told which fractions of the present view to show, across and down.

function steer(canvas, box, show) {
  const ALL = [0, 1];
  const FAR_OUT = [-1e15, 1e15];
  const around = (centre, factor) => [centre * (1 - factor), centre + (1 - centre) * factor];
  const shifted = (by) => [by, 1 + by];
  const point = (event) => [
    clamp((event.offsetX - box.left) / box.width, 0, 1),
    clamp((event.offsetY - box.top) / box.height, 0, 1),
  ];

  const zoomIn = () => show(around(0.5, 0.5), ALL);
  const zoomOut = () => show(around(0.5, 2), around(0.5, 2));
  const reset = () => show(FAR_OUT, FAR_OUT);
  document.getElementById("zoom-in").addEventListener("click", zoomIn);
  document.getElementById("zoom-out").addEventListener("click", zoomOut);
  document.getElementById("zoom-reset").addEventListener("click", reset);
  canvas.addEventListener("dblclick", reset);

  const keys = {
    "+": zoomIn,
    "=": zoomIn,
    "-": zoomOut,
    Escape: reset,
    ArrowLeft: () => show(shifted(-0.2), ALL),
    ArrowRight: () => show(shifted(0.2), ALL),
    ArrowUp: () => show(ALL, shifted(-0.2)),
    ArrowDown: () => show(ALL, shifted(0.2)),
  };
  canvas.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    keys[event.key]();
  });

  canvas.addEventListener("wheel", (event) => {
    const [[x, y], factor] = [point(event), Math.exp(clamp(event.deltaY, -100, 100) / 250)];
    if (event.ctrlKey || event.metaKey) show(around(x, factor), ALL);
    else if (event.altKey) show(ALL, around(y, factor));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) show(shifted(event.deltaX / box.width), ALL);
    else return; // the page scrolls
    event.preventDefault();
  });

  // A drag that is nearly level, or nearly upright, leaves the other direction as it is.
  const brush = canvas.nextElementSibling;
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
    const [across, down] = dragged(event);
    brush.hidden = across === ALL && down === ALL;
    Object.assign(brush.style, {
      left: `${box.left + across[0] * box.width}px`,
      width: `${(across[1] - across[0]) * box.width}px`,
      top: `${box.top + down[0] * box.height}px`,
      height: `${(down[1] - down[0]) * box.height}px`,
    });
  });
  canvas.addEventListener("pointerup", (event) => anchor && show(...dragged(event)));
  canvas.addEventListener("lostpointercapture", () => {
    anchor = null;
    brush.hidden = true;
  });
}
