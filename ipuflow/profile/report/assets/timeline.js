// Every tile's steps against time.

const KIND_LABELS = new Map([
  ["compute", "Compute"],
  ["exchange", "Exchange"],
  ["synchronization", "Sync"],
  ["idle", "Idle"],
  ["host", "Host"],
  ["loop", "Later passes"],
  ["overall", "Whole call"],
]);
const LANE = 22; // the height of the band that names the operations

function showTimeline(data) {
  const { samples, spans, tiles } = data;
  const section = document.getElementById("timeline");
  if (!samples.start.length) return showAbsent(section, "Nothing was timed.");
  const present = new Set(Array.from(spans.kind.codes, (code) => spans.kind.values[code]));
  showLegend(
    section,
    [...KIND_LABELS].filter(([kind], index) => index < 4 || present.has(kind)),
  );
  section.querySelector(".chart").style.height = `${clamp(tiles.count * 24 + 70, 140, 440)}px`;

  const fold = document.querySelector("#fold input");
  fold.parentElement.hidden = !present.has("loop");
  const view = {};
  let axis, starts, releases, ends;

  function layOut() {
    axis = timeAxis(spans, greatest(spans.end), fold.checked);
    starts = samples.start.map(axis.place);
    releases = samples.start.map((start, i) => axis.place(start + samples.waiting[i]));
    ends = samples.start.map((start, i) => axis.place(start + samples.cycles[i]));
    Object.assign(view, { from: 0, to: axis.length, top: 0, bottom: tiles.count });
  }

  const xOf = (place, box) => box.left + ((place - view.from) / (view.to - view.from)) * box.width;
  const placeAt = (x, box) => view.from + ((x - box.left) / box.width) * (view.to - view.from);
  const rowsInView = () => [Math.round(view.top), Math.round(view.top) + Math.round(view.bottom - view.top)];
  const firstAt = (row, place) =>
    Math.max(tiles.edges[row], lastAtMost(starts, place, tiles.edges[row], tiles.edges[row + 1]));

  // Each pixel is the average of the tiles and cycles that it covers, so that nothing short is lost or magnified.
  function drawSteps(context, box) {
    const [top, bottom] = rowsInView();
    const width = Math.ceil(box.width * devicePixelRatio);
    const height = Math.min(bottom - top, Math.ceil(box.height * devicePixelRatio));
    const [image, scale, card] = [new ImageData(width, height), width / (view.to - view.from), rgb("card")];
    const tint = (kind) => rgb(kind).map((value, channel) => value - card[channel]);
    const [tints, sync] = [samples.kind.values.map(tint), tint("synchronization")];
    const strengths = samples.operation.values.map((name) => (isDimmed(name) ? 0.16 : 1));
    const changes = new Float64Array(3 * width + 6);

    function edge(place, colour, weight) {
      const x = clamp((place - view.from) * scale, 0, width);
      const [at, late] = [3 * Math.floor(x), weight * (x % 1)];
      for (let channel = 0; channel < 3; channel++) {
        changes[at + channel] += colour[channel] * (weight - late);
        changes[at + 3 + channel] += colour[channel] * late;
      }
    }
    function add(from, to, colour, weight) {
      if (to <= from) return;
      edge(from, colour, weight);
      edge(to, colour, -weight);
    }

    for (let y = 0; y < height; y++) {
      const [first, stop] = [y, y + 1].map((each) => top + Math.floor((each * (bottom - top)) / height));
      changes.fill(0).set(card);
      for (let row = first; row < stop; row++) {
        for (let i = firstAt(row, view.from); i < tiles.edges[row + 1] && starts[i] < view.to; i++) {
          const weight = strengths[samples.operation.codes[i]] / (stop - first);
          add(starts[i], releases[i], sync, weight);
          add(releases[i], ends[i], tints[samples.kind.codes[i]], weight * (samples.phase[i] % 2 ? 0.88 : 1));
        }
      }
      for (let x = 0; x < width; x++) {
        for (let channel = 0; channel < 3; channel++) {
          image.data[4 * (y * width + x) + channel] = changes[3 * x + channel];
          changes[3 * x + 3 + channel] += changes[3 * x + channel];
        }
        image.data[4 * (y * width + x) + 3] = 255;
      }
    }
    const sheet = element("canvas", { width, height });
    sheet.getContext("2d").putImageData(image, 0, 0);
    context.imageSmoothingEnabled = false;
    context.drawImage(sheet, box.left, box.top, box.width, box.height);
  }

  function drawDetail(context, box) {
    const [top, bottom] = rowsInView();
    const height = box.height / (bottom - top);
    for (let row = top; row < bottom && height >= 6; row++) {
      const y = box.top + (row - top) * height;
      line(
        context,
        [
          [box.left, y],
          [box.right, y],
        ],
        "card",
      );
      for (let i = firstAt(row, view.from); height >= 15 && i < tiles.edges[row + 1] && starts[i] < view.to; i++) {
        const [left, right] = [releases[i], ends[i]].map((place) => clamp(xOf(place, box), box.left, box.right));
        writeWithin(
          context,
          samples.kernel.at(i).replace(/_[0-9a-f]{8}$/, ""),
          left,
          right,
          y + height / 2 + 1,
          "card",
        );
      }
    }
  }

  const bands = [];
  for (let span = 0; span < spans.end.length; span++) {
    const name = spans.operation.at(span);
    if (bands.at(-1)?.name === name) bands.at(-1).end = spans.end[span];
    else bands.push({ name, start: spans.start[span], end: spans.end[span] });
  }
  function bandAt(x, y, box) {
    const cycle = axis.cycle(placeAt(x, box));
    return y < LANE && x >= box.left && bands.find((band) => band.start <= cycle && cycle < band.end);
  }

  function draw(context, box) {
    drawSteps(context, box);
    drawDetail(context, box);
    for (const band of bands) {
      const [left, right] = [band.start, band.end].map((cycle) =>
        clamp(xOf(axis.place(cycle), box), box.left, box.right),
      );
      if (right - left < 2) continue;
      context.fillStyle = band.name === chosen.operation ? paint("compute", 0.3) : paint("wash");
      context.beginPath();
      context.roundRect(left + 0.5, 0, right - left - 1, LANE, 4);
      context.fill();
      writeWithin(context, band.name, left, right, LANE / 2 + 1, "ink");
    }
    const [top, bottom] = rowsInView();
    const times = axis
      .ticks(view.from, view.to, box.width / 100)
      .map((cycle) => [xOf(axis.place(cycle), box), whole(cycle)]);
    const rows = ticks(top, bottom - 1, box.height / 30).map((row) => [
      box.top + ((row - top + 0.5) / (bottom - top)) * box.height,
      String(tiles.number[row]),
    ]);
    drawAxes(context, box, ["Cycles", times], ["Tile", rows]);
    section.querySelector("output").value =
      `Cycles ${whole(axis.cycle(view.from))} to ${whole(axis.cycle(view.to))} · ` +
      `tiles ${tiles.number[top]} to ${tiles.number[bottom - 1]}`;
  }

  function describe(x, y, box) {
    const band = bandAt(x, y, box);
    if (band) return { title: band.name, facts: { Cycles: whole(band.end - band.start) } };
    if (!isInside(x, y, box)) return null;
    const [[top, bottom], place] = [rowsInView(), placeAt(x, box)];
    const row = top + Math.floor(((y - box.top) / box.height) * (bottom - top));
    const i = firstAt(row, place);
    if (i >= tiles.edges[row + 1] || place < starts[i] || place >= ends[i]) return null;
    const kind = place < releases[i] ? "synchronization" : samples.kind.at(i);
    const [start, cycles] = [samples.start[i], samples.cycles[i]];
    const facts = {
      Tile: tileName(tiles, row),
      Phase: String(samples.phase[i]),
      Kernel: samples.kernel.at(i),
      Cause: samples.cause.at(i),
      Source: samples.source.at(i),
      Cycles: `${whole(cycles)} (${whole(start)} to ${whole(start + cycles)})`,
      Waiting: samples.waiting[i] && whole(samples.waiting[i]),
      Passes: samples.passes[i] > 1 && `the first of ${whole(samples.passes[i])}`,
      Metadata: samples.metadata.at(i),
    };
    return { title: `${KIND_LABELS.get(kind) ?? kind} · ${samples.operation.at(i)}`, colour: kind, facts };
  }

  function click(x, y, box) {
    const band = bandAt(x, y, box);
    if (band) toggleOperation(band.name);
  }

  layOut();
  const canvas = section.querySelector("canvas");
  const { box, redraw } = chart(canvas, { left: 56, top: LANE + 4, right: 2, bottom: 36 }, { draw, describe, click });
  fold.addEventListener("change", () => (layOut(), redraw()));
  steer(canvas, box, ([left, right], [top, bottom]) => {
    [view.from, view.to] = narrowed(view.from, view.to, left, right, Math.min(8, axis.length), axis.length);
    [view.top, view.bottom] = narrowed(view.top, view.bottom, top, bottom, 1, tiles.count);
    redraw();
  });
}

// The part of `low` to `high` between two fractions of it, kept within 0 to `most` and at least `least` long.
function narrowed(low, high, from, to, least, most) {
  const size = clamp((high - low) * (to - from), least, most);
  const start = clamp(low + ((high - low) * (from + to) - size) / 2, 0, most - size);
  return [start, start + size];
}
