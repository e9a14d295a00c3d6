// Memory: every tile at its fullest, one tile's blocks from phase to phase, and a list of those in one phase.

const BLOCK_LABELS = new Map([
  ["runtime", "Runtime"],
  ["code", "Code"],
  ["rows", "Exchange rows"],
  ["tensor", "Tensors"],
]);
const MEMORY_MARGINS = { left: 56, top: 8, right: 8, bottom: 36 };

function showMemory(data) {
  const { memory, tiles, chip } = data;
  const section = document.getElementById("memory");
  if (!memory.list.length) return showAbsent(section, "This profile does not describe memory.");
  const blocks = recordsOf(memory.blocks);
  const fullest = tiles.peak.indexOf(greatest(tiles.peak));
  const store = {
    blocksOf: (row) =>
      Array.from(memory.list.subarray(memory.edges[row], memory.edges[row + 1]), (block) => blocks[block]),
    row: () => chosen.row ?? fullest,
    phase: () => chosen.phase ?? tiles.peakPhase[store.row()],
  };
  const overflows = data.isRefused ? [["problem", "Does not fit"]] : [];
  showLegend(section, [...BLOCK_LABELS, ...overflows, ["capacity", `A tile has ${whole(chip.memoryBytes)} bytes`]]);
  showMemoryByTile(data, store);
  showMemoryOverTime(data, store);
  showMemoryList(data, store);

  const input = section.querySelector("input");
  input.max = tiles.number.at(-1);
  input.addEventListener("input", () => {
    const row = tiles.number.indexOf(input.valueAsNumber);
    if (row >= 0) choose({ row, phase: null });
  });
  onChoice(input, () => (input.value = tiles.number[store.row()]));
}

const isLive = (block, phase) => block.first_phase <= phase && phase <= block.last_phase;
const phaseName = (phase) => (phase < 0 ? "start-up" : `phase ${whole(phase)}`);
const addressText = (block) => (block.has_room ? `0x${block.address.toString(16)}` : "no room");

// A chart of bytes reaches the tile's capacity once that matters.
const bytesShown = (most, capacity) => 1.04 * (3 * most > capacity ? Math.max(capacity, most) : most);

function byteTicks(from, to, yOf) {
  const unit = to - from < 8192 ? 1 : 1024;
  return [unit > 1 ? "KiB" : "Bytes", ticks(from / unit, to / unit, 7).map((size) => [yOf(unit * size), whole(size)])];
}

function drawCapacity(context, box, y) {
  if (y >= box.top && y <= box.bottom) segment(context, box.left, y, box.right, y, "ink", { dash: [4, 3] });
}

function showMemoryByTile({ memory, tiles, chip }, store) {
  const { kind, bytes, first_phase, last_phase } = memory.blocks;
  const stacks = range(tiles.count).map((row) => {
    const phase = tiles.peakPhase[row];
    const sizes = new Float64Array(kind.values.length);
    for (const block of memory.list.subarray(memory.edges[row], memory.edges[row + 1])) {
      if (first_phase[block] <= phase && phase <= last_phase[block]) sizes[kind.codes[block]] += bytes[block];
    }
    return new Map(Array.from(BLOCK_LABELS.keys(), (name) => [name, sizes[kind.values.indexOf(name)] ?? 0]));
  });
  const top = bytesShown(greatest(tiles.peak), chip.memoryBytes);
  const xOf = (row, box) => box.left + (row / tiles.count) * box.width;

  // Where tiles share a pixel, the fullest is shown.
  function barAt(x, box) {
    const bars = Math.min(tiles.count, Math.floor(box.width));
    const index = Math.floor(((x - box.left) / box.width) * bars);
    const [first, stop] = [index, index + 1].map((bar) => Math.floor((bar * tiles.count) / bars));
    const shared = tiles.peak.subarray(first, stop);
    return first + shared.indexOf(greatest(shared));
  }

  function draw(context, box) {
    const yOf = (bytes) => box.bottom - (bytes / top) * box.height;
    const numbers = ticks(0, tiles.count - 1, box.width / 70).map((row) => [
      xOf(row + 0.5, box),
      String(tiles.number[row]),
    ]);
    drawAxes(context, box, ["Tile", numbers], byteTicks(0, top, yOf));
    for (let x = box.left; x < box.right; x++) {
      if (box.width / tiles.count >= 4 && barAt(x, box) !== barAt(Math.max(box.left, x - 1), box)) continue;
      const bar = (from, to, colour) =>
        fill(context, { left: x, right: x + 1, top: yOf(to), bottom: yOf(from) }, paint(colour));
      let base = 0;
      for (const [kind, size] of stacks[barAt(x, box)]) bar(base, (base += size), kind);
      if (base > chip.memoryBytes) bar(chip.memoryBytes, base, "problem");
    }
    const x = xOf(store.row() + 0.5, box);
    if (tiles.count > 1) segment(context, x, box.top, x, box.bottom, "ink");
    drawCapacity(context, box, yOf(chip.memoryBytes));
  }

  function describe(row) {
    const excess = tiles.peak[row] - chip.memoryBytes;
    const facts = {
      "Bytes at its fullest": whole(tiles.peak[row]),
      "Too many by": excess > 0 && whole(excess),
      When: phaseName(tiles.peakPhase[row]),
      ...Object.fromEntries(Array.from(BLOCK_LABELS, ([kind, label]) => [label, whole(stacks[row].get(kind))])),
    };
    return { title: `Tile ${tileName(tiles, row)}`, facts };
  }

  chart(document.querySelector("#memory-tiles canvas"), MEMORY_MARGINS, {
    draw,
    describe,
    itemAt: (x, y, box) => (isInside(x, y, box) ? barAt(x, box) : null),
    move: moveAmongTiles(tiles),
    locate: (row, box) => ({ ...box, left: xOf(row, box), right: xOf(row + 1, box) }),
    pick: (row) => choose({ row, phase: null }),
  });
}

function showMemoryList({ tiles, phases }, store) {
  const area = document.getElementById("memory-list");
  const body = area.querySelector("tbody");
  let listed = "";

  function rowOf(block) {
    const colour = block.has_room ? block.kind : "problem";
    const number = (text, value) => {
      const cell = element("td", { className: "number" }, text);
      cell.dataset.value = value;
      return cell;
    };
    const lasts = block.first_phase < 0 ? "start-up" : whole(block.first_phase);
    return element(
      "tr",
      {},
      element("td", { title: block.name }, swatch(colour), block.name),
      sourceCell(block.scope),
      sourceCell(alternatives(block.source.split(", ")), block.source),
      number(whole(block.bytes), block.bytes),
      number(addressText(block), block.address),
      number(`${lasts} to ${whole(block.last_phase)}`, block.first_phase),
    );
  }

  onChoice(area, () => {
    const [row, phase] = [store.row(), store.phase()];
    if (listed === `${row} ${phase}`) return;
    listed = `${row} ${phase}`;
    const live = store.blocksOf(row).filter((block) => isLive(block, phase));
    body.replaceChildren(...live.sort((a, b) => b.bytes - a.bytes).map(rowOf));
    for (const heading of area.querySelectorAll("th"))
      heading.ariaSort = heading.dataset.field === "bytes" ? "descending" : null;
    const during = phases.operation.at(phase) ? `, during ${phases.operation.at(phase)}` : "";
    area.querySelector(".subject").textContent = `Tile ${tiles.number[row]} at ${phaseName(phase)}${during}`;
    area.querySelector(".note").textContent =
      `${whole(sum(live.map((block) => block.bytes)))} bytes in ${counted(live.length, "block")}` +
      (phase === tiles.peakPhase[row] ? ", which is its fullest" : "");
  });
}
