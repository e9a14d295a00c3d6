// The tiles where they lie: eight columns on each side of the exchange, each four tiles wide and 23 deep.

const COLUMNS = 8;
const DEPTH = 23;
const BUSY_KINDS = ["compute", "exchange", "host", "overall"];

// By tile, a figure of its samples, summed over the picked operations and all their passes.
function summedByTile(data, share, figure) {
  const { samples, tiles } = data;
  const shares = pickedShares(data, share);
  return range(tiles.count).map((row) => {
    let total = 0;
    for (let i = tiles.edges[row]; i < tiles.edges[row + 1]; i++) total += figure(i) * shares[samples.span[i]];
    return total;
  });
}

// By tile, the picked operations' cycles in which it neither computes nor exchanges. Its average is their `waiting`.
function waitingByTile(data) {
  const { samples, spans, tiles } = data;
  const scales = pickedShares(data, "scale");
  const before = [0]; // by span, the picked cycles that come before it
  scales.forEach((scale, span) => before.push(before[span] + scale * (spans.end[span] - spans.start[span])));
  const isBusy = samples.kind.values.map((kind) => BUSY_KINDS.includes(kind));
  let span = 0;

  function pickedBefore(cycle) {
    while (span > 0 && cycle < spans.start[span]) span--;
    while (span < scales.length - 1 && cycle > spans.end[span]) span++;
    return before[span] + scales[span] * (cycle - spans.start[span]);
  }

  return range(tiles.count).map((row) => {
    let waiting = before.at(-1);
    for (let i = tiles.edges[row]; i < tiles.edges[row + 1]; i++) {
      if (!isBusy[samples.kind.codes[i]]) continue;
      waiting += pickedBefore(samples.start[i] + samples.barrier[i]);
      waiting -= pickedBefore(samples.start[i] + samples.length[i]);
    }
    return Math.max(0, waiting);
  });
}

// `summary` ties each map to the table, and is given the picked operations' figures there.
function chipMeasures(data) {
  const { samples, tiles } = data;
  const inKernels = samples.kind.values.map((kind) => kind === "compute" || kind === "overall");
  const kernelCycles = (i) => (inKernels[samples.kind.codes[i]] ? samples.length[i] + samples.early[i] : 0);
  const isTimed = samples.start.length > 0;
  const measures = [
    isTimed && {
      name: "Cycles in kernels",
      colour: "compute",
      values: () => summedByTile(data, "scale", kernelCycles),
      summary: (figures) =>
        figures.imbalance && `Imbalance ${figureText(figures, "imbalance")}: the busiest tile over the average`,
    },
    isTimed && {
      name: "Waiting",
      colour: "waiting",
      values: () => waitingByTile(data),
      summary: (figures) => `Waiting ${whole(figures.waiting)} cycles on the average tile`,
    },
    samples.received.some(Boolean) && {
      name: "Bytes received",
      colour: "exchange",
      values: () => summedByTile(data, "runs", (i) => samples.received[i]),
      summary: (figures) => `Received ${scaled(figures.exchanged_bytes, "B")} by all tiles together`,
    },
    samples.sent.some(Boolean) && {
      name: "Bytes sent",
      colour: "exchange",
      values: () => summedByTile(data, "runs", (i) => samples.sent[i]),
      summary: () => "A multicast is sent once, however many tiles receive it",
    },
    tiles.peak.some(Boolean) && {
      name: "Bytes at its fullest",
      colour: "tensor",
      isOfWholeRun: true,
      values: () => Array.from(tiles.peak),
      summary: () => `The fullest tile holds ${whole(greatest(tiles.peak))} bytes`,
    },
  ];
  return measures.filter(Boolean);
}

function tileOutline(physical, box) {
  const GAP = 6;
  const SPINE = 20;
  const depth = physical >> 6;
  const column = (physical >> 2) & 15;
  const half = column >> 3;
  const across = Math.min(column, 15 - column);
  const within = 2 * (half ^ (physical & 1)) + ((physical >> 1) & 1);
  const width = (box.width - GAP * (COLUMNS - 1)) / (4 * COLUMNS);
  const height = (box.height - SPINE) / (2 * DEPTH);
  const left = box.left + (4 * across + within) * width + across * GAP;
  const top = box.top + (half ? (DEPTH + depth) * height + SPINE : (DEPTH - 1 - depth) * height);
  return { left, top, right: left + width, bottom: top + height };
}

// An item is a tile's row. Up and down move by many tiles, so that any of 1,472 is within reach.
function moveAmongTiles(tiles) {
  const stride = Math.ceil(Math.sqrt(tiles.count));
  return (row, across, down) =>
    row === null ? (chosen.row ?? 0) : clamp(row + across + stride * down, 0, tiles.count - 1);
}

function showChip(data) {
  const { tiles } = data;
  const section = document.getElementById("chip");
  const measures = chipMeasures(data);
  if (!measures.length) return showAbsent(section, "Nothing is known of the tiles.");
  const select = section.querySelector("select");
  select.append(...measures.map((measure) => element("option", {}, measure.name)));
  const rowOf = new Map(Array.from(tiles.physical, (physical, row) => [physical, row]));
  const locate = (row, box) => tileOutline(tiles.physical[row], box);
  let measure, values, measuredGroup;

  function update() {
    if (measure === measures[select.selectedIndex] && measuredGroup === chosen.group) return;
    measure = measures[select.selectedIndex];
    measuredGroup = chosen.group;
    values = measure.values().map(Math.round);
    const group = measure.isOfWholeRun ? null : chosen.group;
    section.querySelector(".note").textContent = group?.title ?? "The whole run";
    section.querySelector("output").value = measure.summary(totalOf(group?.operations ?? data.operations)) || "";
  }

  function draw(context, box) {
    update();
    // Tiles that do nothing are grey, and leave the scale to the others. It is at least a tenth of the greatest value.
    const high = greatest(values);
    const low = values.reduce((least, value) => (value ? Math.min(least, value) : least), 0.9 * high);
    const shade = (share) => paint(measure.colour, 0.3 + 0.7 * share);
    for (const physical of range(data.chip.tiles)) {
      const { left, top, right, bottom } = tileOutline(physical, box);
      const value = values[rowOf.get(physical)];
      const colour = value ? shade((value - low) / (high - low)) : paint(value === 0 ? "runtime" : "wash");
      fill(context, { left, top, right: right - 1, bottom: bottom - 1 }, colour);
    }
    if (chosen.row !== null) {
      const { left, top, right, bottom } = locate(chosen.row, box);
      Object.assign(context, { strokeStyle: paint("ink"), lineWidth: 2 });
      context.strokeRect(left, top, right - left - 1, bottom - top - 1);
    }
    const centre = box.left + box.width / 2;
    const middle = box.top + box.height / 2;
    fill(context, boxAround(centre, middle - 0.5, box.width / 2, 7), paint("wash"));
    write(context, "exchange", centre, middle, "center");

    const y = box.bottom + 16;
    const ramp = context.createLinearGradient(centre - 60, 0, centre + 60, 0);
    for (const share of [0, 1]) ramp.addColorStop(share, shade(share));
    fill(context, boxAround(centre, y, 60, 4), ramp);
    write(context, whole(low), centre - 68, y, "right");
    write(context, whole(high), centre + 68, y);
    fill(context, boxAround(box.left + 6, y, 6, 4), paint("runtime"));
    write(context, "none", box.left + 18, y);
  }

  const { redraw } = chart(
    section.querySelector("canvas"),
    { left: 1, top: 1, right: 1, bottom: 26 },
    {
      draw,
      locate,
      itemAt: (x, y, box) => range(tiles.count).find((row) => isInside(x, y, locate(row, box))) ?? null,
      move: moveAmongTiles(tiles),
      describe: (row) => ({ title: `Tile ${tileName(tiles, row)}`, facts: { [measure.name]: whole(values[row]) } }),
      pick: (row) => choose({ row, phase: null }),
    },
  );
  select.addEventListener("change", redraw);
}
