// The page's data, as payload.py wrote it, and what the reader has chosen.

async function readData() {
  const text = atob(document.getElementById("data").textContent);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const inflated = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(inflated).arrayBuffer();
  const size = new DataView(buffer).getUint32(0, true);
  const data = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, size)), (_, value) => {
    if (value?.array) return new globalThis[`${value.array}Array`](buffer, 8 + size + value.offset, value.length);
    if (value?.codes) return { ...value, at: (row) => value.values[value.codes[row]] };
    return value;
  });

  const { samples, tiles } = data;
  samples.start = new Float64Array(samples.gap.length);
  for (let i = 0, end = 0; i < samples.gap.length; i++) {
    samples.start[i] = end + samples.gap[i];
    end = samples.start[i] + samples.cycles[i];
  }
  // A row is a tile's place in `tiles`. Its samples are edges[row] to edges[row + 1], in order of time.
  tiles.count = tiles.number.length;
  tiles.edges = [0];
  for (const count of tiles.samples) tiles.edges.push(tiles.edges.at(-1) + count);
  return data;
}

const chosen = { operation: null, row: 0 };
const listeners = [];

function choose(change) {
  Object.assign(chosen, change);
  for (const listener of listeners) listener();
}

function toggleOperation(name) {
  choose({ operation: chosen.operation === name ? null : name });
}

function isDimmed(operation) {
  return chosen.operation !== null && chosen.operation !== operation;
}
