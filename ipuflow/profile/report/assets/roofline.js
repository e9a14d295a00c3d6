// Each operation's speed against its arithmetic for each byte exchanged. Both are for the average tile, on log scales.

const ROOFS = [
  [128, "FP16"],
  [64, "FP16, FP32 partials"],
  [32, "FP32"],
];
const BYTES_PER_CYCLE = 4; // that a tile can receive
const LEAST_SHARE = 0.002; // of the run. Smaller operations would only stretch the axes

function showRoofline({ operations, tiles, clockHz }) {
  const section = document.getElementById("roofline");
  const dots = range(operations.cycles.length)
    .filter((row) => operations.flops[row] > 0 && operations.share[row] >= LEAST_SHARE)
    .map((row) => ({
      name: operations.operation.at(row),
      source: operations.source.at(row),
      share: operations.share[row],
      ofPeak: operations.share_of_peak[row],
      speed: operations.flops[row] / operations.cycles[row] / tiles.count,
      intensity: operations.flops[row] / operations.exchanged_bytes[row],
    }))
    .sort((a, b) => b.share - a.share);
  if (!dots.length) return showAbsent(section, "This profile counts no FLOPs.");

  const intensities = dots.map((dot) => Math.log10(dot.intensity)).filter(Number.isFinite);
  const [left, right] = [
    -Math.ceil(greatest(intensities.map((each) => 0.1 - each))),
    Math.ceil(greatest(intensities, 2.8) + 0.1),
  ];
  const [bottom, top] = [-Math.ceil(greatest(dots.map((dot) => 0.4 - Math.log10(dot.speed)))), Math.log10(300)];
  const APART = 70; // the width of the strip for what exchanges nothing

  function draw(context, box) {
    const xOf = (value) =>
      value === Infinity
        ? box.right - APART / 2
        : box.left + ((Math.log10(value) - left) / (right - left)) * (box.width - APART);
    const yOf = (value) => box.bottom - ((Math.log10(value) - bottom) / (top - bottom)) * box.height;
    const decades = (low, high, at) =>
      range(Math.floor(high - low) + 1).map((n) => [at(10 ** (low + n)), brief(10 ** (low + n))]);
    context.fillStyle = paint("wash", 0.6);
    context.fillRect(box.right - APART, box.top, APART, box.height);
    drawAxes(
      context,
      box,
      ["FLOP per byte delivered", decades(left, right, xOf)],
      ["FLOP per tile and cycle", decades(bottom, top, yOf)],
      { grid: true },
    );
    write(context, "no exchange", box.right - APART / 2, box.top + 10, "center");

    const foot = Math.max(10 ** left, 10 ** bottom / BYTES_PER_CYCLE);
    line(
      context,
      [foot, ROOFS[0][0] / BYTES_PER_CYCLE].map((each) => [xOf(each), yOf(each * BYTES_PER_CYCLE)]),
      "exchange",
      { width: 2 },
    );
    for (const [peak, label] of ROOFS) {
      line(
        context,
        [
          [xOf(peak / BYTES_PER_CYCLE), yOf(peak)],
          [box.right, yOf(peak)],
        ],
        "faint",
        { dash: [4, 3] },
      );
      write(context, label, xOf(peak / BYTES_PER_CYCLE) - 12, yOf(peak) - 3, "right");
    }

    const labels = [];
    for (const dot of dots) {
      Object.assign(dot, { x: xOf(dot.intensity), y: yOf(dot.speed), radius: Math.max(3, 14 * Math.sqrt(dot.share)) });
      context.beginPath();
      context.arc(dot.x, dot.y, dot.radius, 0, 2 * Math.PI);
      Object.assign(context, {
        fillStyle: paint("compute", isDimmed(dot.name) ? 0.25 : 1),
        strokeStyle: paint("card"),
        lineWidth: 1.5,
      });
      context.setLineDash([]);
      context.fill();
      context.stroke();
    }
    for (const dot of dots.slice(0, 8).filter((each) => each.share >= 0.02)) {
      const half = context.measureText(dot.name).width / 2;
      const [x, y] = [clamp(dot.x, box.left + half, box.right - half), dot.y + dot.radius + 9];
      const isFree = (y) =>
        !labels.some((other) => Math.abs(other.x - x) < other.half + half && Math.abs(other.y - y) < 12);
      const free = [y, y + 13].find(isFree);
      if (free === undefined) continue;
      labels.push({ x, y: free, half });
      write(context, dot.name, x, free, "center", "ink");
    }
  }

  const dotAt = (x, y) => dots.findLast((dot) => Math.hypot(dot.x - x, dot.y - y) <= dot.radius + 2);
  chart(
    section.querySelector("canvas"),
    { left: 56, top: 4, right: 2, bottom: 36 },
    {
      draw,
      describe(x, y) {
        const dot = dotAt(x, y);
        return (
          dot && {
            title: dot.name,
            facts: {
              Source: dot.source,
              Speed: clockHz && `${brief((dot.speed * tiles.count * clockHz) / 1e12)} TFLOP/s`,
              "Of peak": dot.ofPeak && `${brief(100 * dot.ofPeak)}%`,
              "FLOP per byte": dot.intensity < Infinity && brief(dot.intensity),
              "Of the run": `${brief(100 * dot.share)}%`,
            },
          }
        );
      },
      click: (x, y) => dotAt(x, y) && toggleOperation(dotAt(x, y).name),
    },
  );
}
