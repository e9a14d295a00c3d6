// Memory: every tile at its fullest, and one tile's blocks from phase to phase.

const BLOCK_LABELS = [
  ["runtime", "Runtime"],
  ["code", "Code"],
  ["rows", "Exchange rows"],
  ["tensor", "Tensors"],
];
const MEMORY_MARGINS = { left: 56, top: 14, right: 8, bottom: 36 };

function showMemory(data) {
  const { memory, tiles } = data;
  const section = document.getElementById("memory");
  if (!memory.list.length) return showAbsent(section, "This profile does not describe memory.");
  showLegend(section, BLOCK_LABELS);
  chosen.row = tiles.peak.indexOf(greatest(tiles.peak));
  const blocksOf = (row) => memory.list.subarray(memory.edges[row], memory.edges[row + 1]);
  showMemoryByTile(data, blocksOf);
  showMemoryOverTime(data, blocksOf);
}

// Draws the axes, and returns the function from bytes to height. They reach the tile's capacity once that matters.
function memoryFrame(context, box, xAxis, capacity, most) {
  const top = 3 * most > capacity ? Math.max(capacity, most) : 1.05 * most;
  const yOf = (bytes) => box.bottom - (bytes / top) * box.height;
  const sizes = ticks(0, top / 1024, 7).map((size) => [yOf(1024 * size), whole(size)]);
  drawAxes(context, box, xAxis, ["KiB", sizes]);
  line(
    context,
    [
      [box.left, box.bottom],
      [box.right, box.bottom],
    ],
    "rule",
  );
  return yOf;
}

function drawCapacity(context, box, y, capacity) {
  if (y < box.top - 1) return;
  line(
    context,
    [
      [box.left, y],
      [box.right, y],
    ],
    "problem",
    { dash: [4, 3] },
  );
  const label = `${whole(capacity / 1024)} KiB a tile`;
  const width = context.measureText(label).width + 8;
  context.fillStyle = paint("card");
  context.fillRect(box.right - width, y - 15, width + 1, 14);
  write(context, label, box.right - 3, y - 7, "right", "problem");
}

function showMemoryByTile({ memory: { blocks }, tiles, chip }, blocksOf) {
  const stacks = range(tiles.count).map((row) => {
    const sizes = new Map(BLOCK_LABELS.map(([kind]) => [kind, 0]));
    for (const block of blocksOf(row)) {
      const [kind, phase] = [blocks.kind.at(block), tiles.peakPhase[row]];
      if (blocks.first_phase[block] <= phase && phase <= blocks.last_phase[block]) {
        sizes.set(kind, sizes.get(kind) + blocks.bytes[block]);
      }
    }
    return sizes;
  });

  // Where tiles share a pixel, the fullest is shown.
  function barAt(x, box) {
    const bars = Math.min(tiles.count, Math.floor(box.width));
    const index = Math.floor(((x - box.left) / box.width) * bars);
    const [first, stop] = [index, index + 1].map((each) => Math.floor((each * tiles.count) / bars));
    const shared = tiles.peak.subarray(first, stop);
    return first + shared.indexOf(greatest(shared));
  }

  function draw(context, box) {
    const xOf = (row) => box.left + ((row + 0.5) / tiles.count) * box.width;
    const numbers = ticks(0, tiles.count - 1, box.width / 70).map((row) => [xOf(row), String(tiles.number[row])]);
    const yOf = memoryFrame(context, box, ["Tile", numbers], chip.memoryBytes, greatest(tiles.peak));
    for (let x = box.left; x < box.right; x++) {
      if (box.width / tiles.count >= 4 && barAt(x, box) !== barAt(Math.max(box.left, x - 1), box)) continue;
      let base = 0;
      for (const [kind, size] of stacks[barAt(x, box)]) {
        context.fillStyle = paint(kind);
        context.fillRect(x, yOf(base + size), 1, yOf(base) - yOf(base + size));
        base += size;
      }
    }
    line(
      context,
      [
        [xOf(chosen.row), box.top],
        [xOf(chosen.row), box.bottom],
      ],
      "ink",
    );
    drawCapacity(context, box, yOf(chip.memoryBytes), chip.memoryBytes);
  }

  chart(document.querySelector("#memory-tiles canvas"), MEMORY_MARGINS, {
    draw,
    describe(x, y, box) {
      if (!isInside(x, y, box)) return null;
      const row = barAt(x, box);
      const parts = BLOCK_LABELS.map(([kind, label]) => [label, whole(stacks[row].get(kind))]);
      const facts = {
        Bytes: whole(tiles.peak[row]),
        ...Object.fromEntries(parts),
        Phase: String(tiles.peakPhase[row]),
      };
      return { title: `Tile ${tileName(tiles, row)}`, facts };
    },
    click: (x, y, box) => isInside(x, y, box) && choose({ row: barAt(x, box) }),
  });
}

function showMemoryOverTime({ memory: { blocks }, tiles, chip, phases }, blocksOf) {
  const count = greatest(blocks.last_phase) + 2; // phase -1 is start-up
  const phaseAt = (x, box) => Math.floor(((x - box.left) / box.width) * count) - 1;
  let shapes = [];
  let totals = [];

  function draw(context, box) {
    document.querySelector("#memory-time .subject").textContent = `Tile ${tiles.number[chosen.row]} over time`;
    const own = Array.from(blocksOf(chosen.row)).sort((a, b) => blocks.address[a] - blocks.address[b]);
    let reached = blocks.address[own[0]];
    let skipped = reached; // addresses that no block ever uses are left out
    const offsets = own.map((block) => {
      skipped += Math.max(0, blocks.address[block] - reached);
      reached = Math.max(reached, blocks.address[block] + blocks.bytes[block]);
      return blocks.address[block] - skipped;
    });
    totals = new Float64Array(count + 1);
    for (const block of own) {
      totals[blocks.first_phase[block] + 1] += blocks.bytes[block];
      totals[blocks.last_phase[block] + 2] -= blocks.bytes[block];
    }
    for (let i = 1; i < count; i++) totals[i] += totals[i - 1];

    const xOf = (phase) => box.left + ((phase + 1) / count) * box.width;
    const numbers = ticks(0, count - 3, box.width / 50).map((phase) => [xOf(phase + 0.5), String(phase)]);
    const yOf = memoryFrame(context, box, ["Phase", numbers], chip.memoryBytes, greatest(totals, reached - skipped));
    shapes = own.map((block, index) => {
      const bottom = yOf(offsets[index]);
      const height = Math.max(1.5, yOf(0) - yOf(blocks.bytes[block]));
      return {
        block,
        left: xOf(blocks.first_phase[block]),
        right: xOf(blocks.last_phase[block] + 1),
        top: bottom - height,
        bottom,
      };
    });
    for (const { block, left, right, top, bottom } of shapes) {
      const [kind, isLarge] = [blocks.kind.at(block), right - left > 4 && bottom - top > 4];
      context.fillStyle = paint(kind, isDimmed(blocks.operation.at(block)) ? 0.15 : kind === "tensor" ? 0.55 : 1);
      context.fillRect(left, top + isLarge, right - left - isLarge, bottom - top - isLarge);
      if (bottom - top > 13) writeWithin(context, blocks.name.at(block), left, right, (top + bottom) / 2 + 1, "ink");
    }
    line(
      context,
      range(count).flatMap((i) => [
        [xOf(i - 1), yOf(totals[i])],
        [xOf(i), yOf(totals[i])],
      ]),
      "ink",
      { width: 1.5 },
    );
    drawCapacity(context, box, yOf(chip.memoryBytes), chip.memoryBytes);
  }

  function describe(x, y, box) {
    if (!isInside(x, y, box)) return null;
    const [phase, block] = [phaseAt(x, box), shapes.findLast((shape) => isInside(x, y, shape))?.block];
    if (block === undefined) {
      return {
        title: `Phase ${phase}`,
        facts: { Operation: phases.operation.at(phase), "Bytes in use": whole(totals[phase + 1]) },
      };
    }
    const facts = {
      Operation: blocks.operation.at(block),
      Source: blocks.source.at(block),
      Bytes: whole(blocks.bytes[block]),
      Address: blocks.address[block] >= chip.memoryBase && `0x${blocks.address[block].toString(16)}`,
      Phases: `${blocks.first_phase[block]} to ${blocks.last_phase[block]}`,
    };
    return { title: blocks.name.at(block), colour: blocks.kind.at(block), facts };
  }

  chart(document.querySelector("#memory-time canvas"), MEMORY_MARGINS, { draw, describe });
}
