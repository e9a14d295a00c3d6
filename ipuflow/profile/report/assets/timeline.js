// Every tile's steps against time.

const LANE = 22; // the height of the bands that name the operations

function showTimeline(data) {
  const { samples, spans, tiles } = data;
  const section = document.getElementById("timeline");
  if (!samples.start.length) return showAbsent(section, "Nothing was timed.");
  const present = new Set(Array.from(spans.kind.codes, (code) => spans.kind.values[code]));
  const legend = [...KIND_LABELS].filter(([kind], index) => index < 4 || present.has(kind));
  showLegend(section, legend);
  section.querySelector(".chart").style.height = `${clamp(tiles.count * 24 + 70, 140, 400)}px`;

  const fold = section.querySelector("#fold input");
  fold.parentElement.hidden = !present.has("loop");
  const bands = bandsOf(data);
  let axis = timeAxis(spans, data.cycles, fold.checked);
  let placed = placeSamples(data, axis);
  const across = new Extent(axis.length, 8);
  const down = new Extent(tiles.count, 1);

  const xOf = (place, box) => clamp(box.left + across.fraction(place) * box.width, box.left, box.right);
  const rowsInView = () => [
    Math.round(down.from),
    Math.min(tiles.count, Math.round(down.from) + Math.round(down.size)),
  ];

  function yOf(row, box) {
    const [top, bottom] = rowsInView();
    return box.top + ((row - top) / (bottom - top)) * box.height;
  }

  // By span, whether it does any of the picked work. A loop's later passes do if its first does.
  function pickedSpans() {
    const isPicked = Array.from(pickedShares(data, "runs"), Boolean);
    for (const { loop, span } of bands.filter((band) => band.loop)) {
      isPicked[span] ||= isPicked.some(
        (is, other) => is && loop.body <= spans.phase[other] && spans.phase[other] < loop.phase,
      );
    }
    return isPicked;
  }

  function drawSamples(context, box, isPicked) {
    const [top, bottom] = rowsInView();
    const strengths = Float64Array.from(isPicked, (is) => (is || !chosen.group ? 1 : 0.16));
    const width = Math.ceil(box.width * devicePixelRatio);
    const height = Math.min(bottom - top, Math.ceil(box.height * devicePixelRatio));
    context.imageSmoothingEnabled = false;
    const sheet = paintSamples(data, placed, strengths, across, [top, bottom], width, height);
    context.drawImage(sheet, box.left, box.top, box.width, box.height);
  }

  function drawKernels(context, box) {
    const [top, bottom] = rowsInView();
    const height = box.height / (bottom - top);
    for (let row = top; row < bottom && height >= 6; row++) {
      const y = yOf(row, box);
      segment(context, box.left, y, box.right, y, "card");
      if (height < 15) continue;
      for (let i = placed.at(row, across.from); i < tiles.edges[row + 1] && placed.starts[i] < across.to; i++) {
        const kernel = samples.kernel.at(i).replace(/_[0-9a-f]{8}$/, "");
        writeWithin(
          context,
          kernel,
          xOf(placed.releases[i], box),
          xOf(placed.ends[i], box),
          y + height / 2 + 1,
          "card",
        );
      }
    }
  }

  function drawBands(context, box, isPicked) {
    for (const band of bands) {
      const [left, right] = [band.start, band.end].map((cycle) => xOf(axis.place(cycle), box));
      if (right - left < 2) continue;
      context.fillStyle = chosen.group && isPicked[band.span] ? paint("compute", 0.3) : paint("wash");
      context.beginPath();
      context.roundRect(left + 0.5, 0, right - left - 1, LANE, 4);
      context.fill();
      writeWithin(context, band.names, left, right, LANE / 2 + 1, "ink");
    }
  }

  function draw(context, box) {
    const isPicked = pickedSpans();
    const [top, bottom] = rowsInView();
    drawSamples(context, box, isPicked);
    drawKernels(context, box);
    drawBands(context, box, isPicked);
    if (chosen.row !== null && top <= chosen.row && chosen.row < bottom) {
      const y = yOf(chosen.row + 0.5, box);
      fill(context, boxAround(box.left - 3, y, 2, Math.max(2, box.height / (bottom - top) / 2)), paint("ink"));
    }
    const cycles = axis.ticks(across.from, across.to, box.width / 100);
    const times = cycles.map((cycle) => [xOf(axis.place(cycle), box), whole(cycle)]);
    const rows = ticks(top, bottom - 1, box.height / 30).map((row) => [yOf(row + 0.5, box), String(tiles.number[row])]);
    drawAxes(context, box, ["Cycles, from when the last tile has its inputs", times], ["Tile", rows]);
    section.querySelector("output").value =
      `Cycles ${whole(axis.cycle(across.from))} to ${whole(axis.cycle(across.to))} · ` +
      `tiles ${tiles.number[top]} to ${tiles.number[bottom - 1]}`;
  }

  // An item is { band }, or { row, sample, isAtBarrier }.
  function itemAt(x, y, box) {
    const place = across.at((x - box.left) / box.width);
    if (y < LANE && x >= box.left) return bandItem(place);
    if (!isInside(x, y, box)) return null;
    const [top, bottom] = rowsInView();
    return sampleItem(top + Math.floor(((y - box.top) / box.height) * (bottom - top)), place);
  }

  function bandItem(place) {
    const cycle = axis.cycle(place);
    const band = bands.find((band) => band.start <= cycle && cycle < band.end && band.names.length);
    return band ? { band } : null;
  }

  function sampleItem(row, place) {
    const sample = placed.at(row, place);
    if (sample >= tiles.edges[row + 1] || place < placed.starts[sample] || place >= placed.ends[sample]) return null;
    return { row, sample, isAtBarrier: place < placed.releases[sample] };
  }

  function stretchOf({ band, sample }) {
    return band ? [axis.place(band.start), axis.place(band.end)] : [placed.starts[sample], placed.ends[sample]];
  }

  // The bands lie above the first tile.
  function neighbour(item, sideways, downward) {
    const [from, to] = stretchOf(item);
    if (sideways && item.band) return bandItem(sideways > 0 ? to + 1e-3 : from - 1e-3);
    if (sideways) {
      let sample = item.sample + sideways;
      while (samples.length[sample] === 0) sample += sideways;
      return tiles.edges[item.row] <= sample && sample < tiles.edges[item.row + 1] ? { row: item.row, sample } : null;
    }
    const row = item.band ? (downward > 0 ? rowsInView()[0] : -1) : item.row + downward;
    if (row < 0) return bandItem((from + to) / 2);
    const hasSamples = row < tiles.count && tiles.edges[row] < tiles.edges[row + 1];
    return hasSamples ? { row, sample: placed.at(row, (from + to) / 2) } : null;
  }

  function move(item, sideways, downward) {
    const next = item ? neighbour(item, sideways, downward) : bandItem(across.from);
    if (!next) return null;
    const hasMoved = [across.reveal(...stretchOf(next)), !next.band && down.reveal(next.row + 0.5, next.row + 0.5)];
    if (hasMoved.includes(true)) view.redraw();
    return next;
  }

  function locate(item, box) {
    const [left, right] = stretchOf(item).map((place) => xOf(place, box));
    const [top, bottom] = item.band ? [0, LANE] : [yOf(item.row, box), yOf(item.row + 1, box)];
    return { left, right, top, bottom };
  }

  function pick({ band, row }) {
    if (!band) choose({ row });
    else if (band.owner) toggleGroup(groupOf(band.owner));
  }

  const describe = (item) =>
    item.band ? describeBand(item.band) : describeSample(data, item.row, item.sample, item.isAtBarrier);
  const margins = { left: 56, top: LANE + 4, right: 2, bottom: 36 };
  const view = chart(section.querySelector("canvas"), margins, { draw, itemAt, move, locate, describe, pick });
  steer(section, view, across, down);
  fold.addEventListener("change", () => {
    const cycles = [across.from, across.to].map(axis.cycle);
    axis = timeAxis(spans, data.cycles, fold.checked);
    placed = placeSamples(data, axis);
    across.resize(axis.length);
    across.show(...cycles.map(axis.place));
    view.redraw();
  });
}
