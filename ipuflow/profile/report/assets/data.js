// The page's data, as payload.py wrote it.

async function readPayload(script) {
  const text = atob(script.textContent);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const inflated = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(inflated).arrayBuffer();
  const size = new DataView(buffer).getUint32(0, true);
  return JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, size)), (_, value) => {
    if (value?.array) return new globalThis[`${value.array}Array`](buffer, 8 + size + value.offset, value.length);
    if (value?.codes) return { ...value, at: (row) => value.values[value.codes[row]] };
    return value;
  });
}

// A table of columns, as a list of objects.
function recordsOf(table) {
  const columns = Object.entries(table);
  const [, first] = columns[0];
  return range((first.codes ?? first).length).map((row) =>
    Object.fromEntries(columns.map(([name, column]) => [name, column.at(row)])),
  );
}

// That of one card. Times are cycles from when the last tile has its inputs.
async function readProfile(script) {
  const data = await readPayload(script);
  const { samples, spans, charges, tiles } = data;
  samples.start = new Float64Array(samples.gap.length);
  for (let i = 0, end = 0; i < samples.gap.length; i++) {
    samples.start[i] = end + samples.gap[i];
    end = samples.start[i] + samples.length[i];
  }
  // A row is a tile's place in `tiles`. Its samples are edges[row] to edges[row + 1], in order of time.
  tiles.count = tiles.number.length;
  tiles.edges = [0];
  for (const count of tiles.samples) tiles.edges.push(tiles.edges.at(-1) + count);

  data.operations = recordsOf(data.operations).map((operation, row) => ({ ...operation, row }));
  data.loops = recordsOf(data.loops);
  // The operation that each step is named after. In rolled layers, that is the first layer's.
  spans.owner = Array(spans.end.length);
  charges.step.forEach((span, charge) => (spans.owner[span] ??= data.operations[charges.operation[charge]]));
  return data;
}
