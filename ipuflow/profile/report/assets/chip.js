// The tiles where they lie: eight columns on each side of the exchange, each four tiles wide and 23 deep.

const [COLUMNS, DEPTH] = [8, 23];

function showChip(data) {
  const { samples, spans, tiles } = data;
  const section = document.getElementById("chip");

  // Cycles by tile, of the chosen operation or of all, with each loop's first pass standing for the others.
  const cyclesOf = (part) => () =>
    range(tiles.count).map((row) => {
      let total = 0;
      for (let i = tiles.edges[row]; i < tiles.edges[row + 1]; i++) {
        if (!isDimmed(samples.operation.at(i))) total += part(i, samples.kind.at(i)) * spans.scale[samples.span[i]];
      }
      return total;
    });
  const working = (...kinds) =>
    cyclesOf((i, kind) => (kinds.includes(kind) ? samples.cycles[i] - samples.waiting[i] : 0));
  const measures = [
    { name: "Compute cycles", colour: "compute", values: working("compute", "overall"), isTime: true },
    { name: "Exchange cycles", colour: "exchange", values: working("exchange", "host"), isTime: true },
    { name: "Waiting cycles", colour: "waiting", values: cyclesOf((i) => samples.waiting[i]), isTime: true },
    { name: "Bytes sent", colour: "exchange", values: () => tiles.sent },
    { name: "Bytes received", colour: "exchange", values: () => tiles.received },
    { name: "Peak bytes of memory", colour: "host", values: () => tiles.peak },
  ].filter((measure) => (measure.isTime ? samples.start.length : greatest(measure.values()) > 0));
  if (!measures.length) return showAbsent(section, "Nothing is known of the tiles.");

  const select = section.querySelector("select");
  select.append(...measures.map((measure) => element("option", {}, measure.name)));
  const rowOf = new Map(Array.from(tiles.physical, (physical, row) => [physical, row]));
  let measure, values;

  function cell(physical, box) {
    const [depth, column] = [physical >> 6, (physical >> 2) & 15];
    const [half, across] = [column >> 3, Math.min(column, 15 - column)];
    const within = 2 * (half ^ (physical & 1)) + ((physical >> 1) & 1);
    const [gap, spine] = [6, 20];
    const [width, height] = [(box.width - gap * (COLUMNS - 1)) / (4 * COLUMNS), (box.height - spine) / (2 * DEPTH)];
    const y = box.top + (half ? (DEPTH + depth) * height + spine : (DEPTH - 1 - depth) * height);
    return { x: box.left + (4 * across + within) * width + across * gap, y, width, height };
  }

  function draw(context, box) {
    measure = measures[select.selectedIndex];
    values = measure.values();
    section.querySelector(".note").textContent = measure.isTime && chosen.operation !== null ? chosen.operation : "";
    // Tiles that do nothing are grey, and leave the scale to the others. It is at least a tenth of the greatest value.
    const high = greatest(values);
    const low = values.reduce((least, value) => (value ? Math.min(least, value) : least), 0.9 * high);
    const shade = (share) => paint(measure.colour, 0.2 + 0.8 * share);
    const fill = (value) =>
      value === undefined ? paint("wash") : value ? shade((value - low) / (high - low)) : paint("runtime");
    for (const physical of range(data.chip.tiles)) {
      const { x, y, width, height } = cell(physical, box);
      context.fillStyle = fill(values[rowOf.get(physical)]);
      context.fillRect(x, y, width - 1, height - 1);
    }
    const middle = box.top + box.height / 2;
    context.fillStyle = paint("wash");
    context.fillRect(box.left, middle - 7.5, box.width - 1, 14);
    write(context, "exchange", box.left + box.width / 2, middle, "center");

    const [centre, y] = [box.left + box.width / 2, box.bottom + 16];
    const ramp = context.createLinearGradient(centre - 80, 0, centre + 80, 0);
    for (const share of [0, 1]) ramp.addColorStop(share, shade(share));
    context.fillStyle = ramp;
    context.fillRect(centre - 80, y - 4, 160, 8);
    write(context, whole(low), centre - 88, y, "right");
    write(context, whole(high), centre + 88, y);
    context.fillStyle = fill(0);
    context.fillRect(box.left, y - 4, 12, 8);
    write(context, "none", box.left + 18, y);
  }

  function rowAt(x, y, box) {
    return range(tiles.count).find((row) => {
      const at = cell(tiles.physical[row], box);
      return x >= at.x && x < at.x + at.width && y >= at.y && y < at.y + at.height;
    });
  }

  const { redraw } = chart(
    section.querySelector("canvas"),
    { left: 0, top: 0, right: 0, bottom: 26 },
    {
      draw,
      describe(x, y, box) {
        const row = rowAt(x, y, box);
        return row === undefined
          ? null
          : { title: `Tile ${tileName(tiles, row)}`, facts: { [measure.name]: whole(values[row]) } };
      },
      click: (x, y, box) => choose({ row: rowAt(x, y, box) ?? chosen.row }),
    },
  );
  select.addEventListener("change", redraw);
}
