// What the reader has picked: some operations, a tile, and a phase of that tile's memory. Each is null if nothing is.

const chosen = { group: null, row: null, phase: null };
const listeners = new Set();

// A listener lasts for as long as its element is in the page.
function onChoice(owner, listener) {
  listeners.add({ owner, listener });
}

function choose(change) {
  Object.assign(chosen, change);
  for (const entry of listeners) {
    if (entry.owner.isConnected) entry.listener();
    else listeners.delete(entry);
  }
}

const clearChoice = () => choose({ group: null, row: null, phase: null });

// A group is { key, title, operations }. One operation alone is a group too.
const groupOf = (operation) => ({ key: `#${operation.row}`, title: operation.title, operations: [operation] });
const toggleGroup = (group) => choose({ group: chosen.group?.key === group.key ? null : group });

// By span, the sum of one column of its charges to the picked operations, or to all of them if none is picked.
function pickedShares({ charges, spans }, column) {
  const rows = chosen.group && new Set(chosen.group.operations.map((operation) => operation.row));
  const shares = new Float64Array(spans.end.length);
  charges.step.forEach((span, charge) => {
    if (!rows || rows.has(charges.operation[charge])) shares[span] += charges[column][charge];
  });
  return shares;
}

// The header says what is picked, wherever the page has been scrolled to.
function showChoice({ tiles }, owner) {
  const button = document.getElementById("picked");
  onChoice(owner, () => {
    const names = [chosen.group?.title, chosen.row !== null && `tile ${tiles.number[chosen.row]}`].filter(Boolean);
    button.hidden = !names.length;
    button.querySelector("span").textContent = names.join(", ");
  });
}
