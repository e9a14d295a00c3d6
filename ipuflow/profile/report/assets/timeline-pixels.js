// The timeline's picture. Each pixel is the average of the tiles and cycles that it covers, so that nothing short is
// lost or magnified.

// `placed` has each sample's start, release and end along the axis, and `strengths` how strongly to draw each span.
function paintSamples({ samples, tiles }, placed, strengths, across, [top, bottom], width, height) {
  const image = new ImageData(width, height);
  const scale = width / across.size;
  const card = rgb("card");
  const kinds = [...samples.kind.values, "synchronization"];
  const tints = kinds.map((kind) => rgb(kind).map((value, channel) => value - card[channel]));
  // For each kind, how much more it covers of each pixel of a line than of the pixel before.
  const changes = kinds.map(() => new Float64Array(width + 2));
  const { starts, releases, ends } = placed;

  function add(changes, from, to, weight) {
    const left = Math.max(0, (from - across.from) * scale);
    const right = Math.min(width, (to - across.from) * scale);
    if (right <= left) return;
    const first = Math.floor(left);
    const last = Math.floor(right);
    changes[first] += weight * (first + 1 - left);
    changes[first + 1] += weight * (left - first);
    changes[last] -= weight * (last + 1 - right);
    changes[last + 1] -= weight * (right - last);
  }

  function addTile(row, share) {
    const atBarrier = changes.at(-1);
    for (let i = placed.at(row, across.from), stop = tiles.edges[row + 1]; i < stop && starts[i] < across.to; i++) {
      const span = samples.span[i];
      const weight = strengths[span] * share;
      add(atBarrier, starts[i], releases[i], weight);
      add(changes[samples.kind.codes[i]], releases[i], ends[i], span % 2 ? 0.88 * weight : weight);
    }
  }

  function paintLine(y) {
    const colour = Float64Array.from(card);
    for (let x = 0, at = 4 * y * width; x < width; x++, at += 4) {
      for (let kind = 0; kind < kinds.length; kind++) {
        const change = changes[kind][x];
        for (let channel = 0; change && channel < 3; channel++) colour[channel] += change * tints[kind][channel];
      }
      for (let channel = 0; channel < 3; channel++) image.data[at + channel] = colour[channel];
      image.data[at + 3] = 255;
    }
  }

  for (let y = 0; y < height; y++) {
    const [first, stop] = [y, y + 1].map((line) => top + Math.floor((line * (bottom - top)) / height));
    for (const own of changes) own.fill(0);
    for (let row = first; row < stop; row++) addTile(row, 1 / (stop - first));
    paintLine(y);
  }
  const sheet = element("canvas", { width, height });
  sheet.getContext("2d").putImageData(image, 0, 0);
  return sheet;
}

function placeSamples({ samples, tiles }, axis) {
  const [starts, releases, ends] = range(3).map(() => new Float64Array(samples.start.length));
  for (let i = 0; i < starts.length; i++) {
    starts[i] = axis.place(samples.start[i]);
    releases[i] = axis.place(samples.start[i] + samples.barrier[i]);
    ends[i] = axis.place(samples.start[i] + samples.length[i]);
  }
  // A tile's last sample that starts by a place, or else its first.
  const at = (row, place) =>
    Math.max(tiles.edges[row], lastAtMost(starts, place, tiles.edges[row], tiles.edges[row + 1]));
  return { starts, releases, ends, at };
}
