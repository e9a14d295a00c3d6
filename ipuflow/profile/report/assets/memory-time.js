// One tile's blocks from phase to phase, in order of address. Addresses that no block ever uses are left out.

// Each block with its `offset`. What has found no room goes on top of the rest.
function stackedBlocks(blocks, chip) {
  const end = chip.memoryBase + chip.memoryBytes;
  const ceiling = greatest(blocks.filter((block) => !block.has_room).map((block) => block.address + block.bytes));
  const place = (block) => (block.has_room ? block.address : end + ceiling - block.address - block.bytes);
  let reached = 0;
  let skipped = 0;
  return blocks
    .toSorted((a, b) => place(a) - place(b))
    .map((block) => {
      skipped += Math.max(0, place(block) - reached);
      reached = Math.max(reached, place(block) + block.bytes);
      return { ...block, offset: place(block) - skipped };
    });
}

// The names of the operations whose steps do the picked work. Rolled layers share the first layer's buffers.
function pickedOwners(data) {
  const runs = pickedShares(data, "runs");
  const owners = data.spans.owner.filter((_, span) => runs[span]);
  return new Set([...owners, ...chosen.group.operations].map((owner) => owner.operation));
}

function showMemoryOverTime(data, store) {
  const { memory, tiles, chip, phases } = data;
  const area = document.getElementById("memory-time");
  const columns = greatest(memory.blocks.last_phase) + 2; // the first is start-up, which is phase -1
  const across = new Extent(columns, 1);
  const down = new Extent(1, 256);
  let row = null;
  let blocks, totals, owners;

  const xOf = (phase, box) => box.left + across.fraction(phase + 1) * box.width;
  const yOf = (bytes, box) => box.bottom - down.fraction(bytes) * box.height;

  function loadTile() {
    row = store.row();
    blocks = stackedBlocks(store.blocksOf(row), chip);
    totals = new Float64Array(columns + 1);
    for (const block of blocks) {
      totals[block.first_phase + 1] += block.bytes;
      totals[block.last_phase + 2] -= block.bytes;
    }
    for (let column = 1; column < columns; column++) totals[column] += totals[column - 1];
    const most = greatest(
      blocks.map((block) => block.offset + block.bytes),
      1,
    );
    down.resize(bytesShown(greatest(totals, most), chip.memoryBytes));
    area.querySelector(".subject").textContent = `Tile ${tiles.number[row]} over time`;
  }

  function outlineOf(block, box) {
    const bottom = yOf(block.offset, box);
    const top = Math.min(bottom - 1.5, yOf(block.offset + block.bytes, box));
    return { left: xOf(block.first_phase, box), right: xOf(block.last_phase + 1, box), top, bottom };
  }

  const colourOf = (block) =>
    paint(block.has_room ? block.kind : "problem", owners && !owners.has(block.operation) ? 0.15 : 0.55);

  function drawBlocks(context, box) {
    for (const block of blocks) {
      const { left, right, top, bottom } = outlineOf(block, box);
      const gap = right - left > 4 && bottom - top > 4 ? 1 : 0;
      fill(context, { left, right: right - gap, top: top + gap, bottom }, colourOf(block));
    }
  }

  function drawNames(context, box) {
    const labels = [];
    for (const block of blocks) {
      const outline = outlineOf(block, box);
      const [left, right] = [outline.left, outline.right].map((x) => clamp(x, box.left, box.right));
      const [top, bottom] = [outline.top, outline.bottom].map((y) => clamp(y, box.top, box.bottom));
      const label = { ...boxAround(0, (top + bottom) / 2, 0, 7), left, right };
      if (bottom - top < 14 || labels.some((other) => overlap(other, label))) continue;
      const name = fitting(context, [block.name, block.name.replace(/ for .*/, "")], right - left);
      if (!name) continue;
      labels.push(label);
      const [x, y] = [(left + right) / 2, (top + bottom) / 2];
      fill(context, boxAround(x, y, context.measureText(name).width / 2 + 2, 6), colourOf(block)); // over any line
      write(context, name, x, y + 1, "center", "ink");
    }
  }

  function draw(context, box) {
    if (row !== store.row()) loadTile();
    owners = chosen.group && pickedOwners(data);
    const numbers = ticks(Math.max(0, across.from - 1.5), Math.min(columns - 3, across.to - 1.5), box.width / 50);
    const phaseTicks = numbers.map((phase) => [xOf(phase + 0.5, box), String(phase)]);
    const sizes = byteTicks(down.from, down.to, (bytes) => yOf(bytes, box));
    drawAxes(context, box, ["Phase", phaseTicks], sizes);
    clipped(context, box, () => {
      const left = xOf(store.phase(), box);
      fill(context, { ...box, left, right: Math.max(left + 1, xOf(store.phase() + 1, box)) }, paint("rule"));
      drawBlocks(context, box);
      const corners = (column) => [column - 1, column].map((phase) => [xOf(phase, box), yOf(totals[column], box)]);
      line(context, range(columns).flatMap(corners), "ink", { width: 1.5 });
      drawCapacity(context, box, yOf(chip.memoryBytes, box));
      drawNames(context, box);
    });
  }

  // An item is { phase, block }. It may have no block.
  function itemAt(x, y, box) {
    if (!isInside(x, y, box)) return null;
    const phase = Math.floor(across.at((x - box.left) / box.width)) - 1;
    return { phase, block: blocks.findLast((block) => isInside(x, y, outlineOf(block, box))) };
  }

  function move(item, sideways, downward) {
    const phase = item ? clamp(item.phase + sideways, -1, columns - 2) : store.phase();
    const live = blocks.filter((block) => isLive(block, phase));
    const place = live.includes(item?.block) ? live.indexOf(item.block) : live.length;
    const block = item ? live[clamp(place - downward, 0, live.length)] : undefined;
    const hasMoved = [
      across.reveal(phase + 1, phase + 2),
      block && down.reveal(block.offset, block.offset + block.bytes),
    ];
    if (hasMoved.includes(true)) view.redraw();
    return { phase, block };
  }

  function locate({ phase, block }, box) {
    return block ? outlineOf(block, box) : { ...box, left: xOf(phase, box), right: xOf(phase + 1, box) };
  }

  function describe({ phase, block }) {
    const inUse = { [`Bytes in use at ${phaseName(phase)}`]: whole(totals[phase + 1]) };
    if (!block)
      return { title: `Tile ${tiles.number[row]}`, facts: { Operation: phases.operation.at(phase), ...inUse } };
    const facts = {
      Scope: block.scope,
      Source: block.source,
      Bytes: whole(block.bytes),
      Address: addressText(block),
      Lasts: `from ${phaseName(block.first_phase)} to ${phaseName(block.last_phase)}`,
      ...inUse,
    };
    return { title: block.name, colour: block.has_room ? block.kind : "problem", facts };
  }

  const pick = ({ phase }) => choose({ phase });
  const view = chart(area.querySelector("canvas"), MEMORY_MARGINS, { draw, itemAt, move, locate, describe, pick });
  steer(area, view, across, down, { risesUpward: true, buttonsZoomBoth: true });
}
