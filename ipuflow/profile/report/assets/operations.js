// The table of operations, as a tree with totals; and the details of what is picked.

const ROWS_AT_ONCE = 400;
const PART_SEPARATOR = "; ";

function showOperations(data) {
  const { operations } = data;
  const section = document.getElementById("operations");
  if (!operations.length) return showAbsent(section, "Nothing was timed.");
  const table = section.querySelector("table");
  const body = table.tBodies[0];
  const filter = section.querySelector("input[type=search]");
  const more = section.querySelector(".more");
  const headings = Array.from(table.querySelectorAll("thead th"));
  const varies = (field) => operations.some((operation) => operation[field] !== operations[0][field]);
  const byEntry = varies("entry");

  let grouping = varies("scope") || byEntry ? "layer" : "none";
  let order = null; // with none, nodes stand in the order in which they run
  let limit = ROWS_AT_ONCE;
  let shown = []; // the nodes that have rows, each with its level and its parent
  const toggled = new Set(); // the keys of the groups that the reader has opened or closed
  const isOpen = (node) => toggled.has(node.key) !== (Boolean(filter.value.trim()) || startsOpen(node, grouping));

  function* visible(nodes, level, parent) {
    for (const node of order ? nodes.toSorted(order) : nodes) {
      yield { node, level, parent };
      if (node.children.length && isOpen(node)) yield* visible(node.children, level + 1, node);
    }
  }

  function rowOf({ node, level }) {
    const [first] = node.operations;
    const isLeaf = !node.children.length;
    const name = element("td", {
      className: "name",
      title: isLeaf ? `${first.scope} ${first.parts}`.trim() : node.title,
    });
    name.style.setProperty("--level", level);
    name.append(element("i", { className: "twisty" }));
    if (!isLeaf)
      name.append(element("b", {}, node.label), element("span", {}, counted(node.operations.length, "operation")));
    else
      name.append(
        ...(node.label ? [element("b", {}, node.label), " "] : []),
        first.title,
        element("span", {}, fusedWith(first)),
      );
    const source = isLeaf ? sourceCell(alternatives(first.source.split(", ")), first.source) : element("td");
    const row = element("tr", { tabIndex: -1, ariaLevel: level + 1 }, name, source, ...figureCells(node.figures));
    if (!isLeaf) row.ariaExpanded = isOpen(node);
    return row;
  }

  function figureCells(figures) {
    return headings.slice(2).map(({ className, dataset: { field } }) => {
      const cell = element("td", { className }, figureText(figures, field) || "–");
      if (field === "share") cell.prepend(barOf(figures, data.cycles));
      return cell;
    });
  }

  function render(focusedKey) {
    const kept = matching(operations, filter.value);
    const all = [...visible(treeOf(kept, grouping, byEntry), 0, null)];
    shown = all.slice(0, limit);
    body.replaceChildren(...shown.map(rowOf));
    more.hidden = all.length <= limit;
    more.textContent = `Show more: ${counted(all.length - limit, "row")} left`;
    const count = counted(operations.length, "operation");
    const label = kept.length < operations.length ? `${whole(kept.length)} of ${count}` : `All ${count}`;
    table.tFoot.replaceChildren(element("tr", {}, element("td", { colSpan: 2 }, label), ...figureCells(totalOf(kept))));
    markChoice();
    const place = shown.findIndex(({ node }) => node.key === focusedKey);
    if (place >= 0) focusRow(place);
    else if (shown.length) body.rows[0].tabIndex = 0;
  }

  function markChoice() {
    shown.forEach(({ node }, place) => (body.rows[place].ariaSelected = node.key === chosen.group?.key));
  }

  // The table is one stop for Tab, and the arrow keys move within it.
  function focusRow(place) {
    for (const row of body.querySelectorAll("[tabindex='0']")) row.tabIndex = -1;
    const row = body.rows[clamp(place, 0, shown.length - 1)];
    row.tabIndex = 0;
    row.focus();
  }

  function toggleOpen(node) {
    if (!toggled.delete(node.key)) toggled.add(node.key);
    render(node.key);
  }

  body.addEventListener("click", (event) => {
    const place = event.target.closest("tr").sectionRowIndex;
    const { node } = shown[place];
    focusRow(place);
    if (node.children.length && event.target.matches(".twisty")) return toggleOpen(node);
    toggleGroup(node);
    if (node.children.length && chosen.group && !isOpen(node)) toggleOpen(node);
  });

  body.addEventListener("keydown", (event) => {
    const place = event.target.sectionRowIndex;
    const { node, parent } = shown[place];
    const state = node.children.length ? isOpen(node) : null;
    const actions = {
      ArrowDown: () => focusRow(place + 1),
      ArrowUp: () => focusRow(place - 1),
      Home: () => focusRow(0),
      End: () => focusRow(shown.length - 1),
      ArrowRight: () => (state === false ? toggleOpen(node) : focusRow(place + Number(state))),
      ArrowLeft: () => (state ? toggleOpen(node) : parent && focusRow(shown.findIndex((row) => row.node === parent))),
      Enter: () => toggleGroup(node),
      " ": () => toggleGroup(node),
    };
    if (!actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  });

  function sortBy({ dataset: { field } }, direction) {
    const text = (node) => (field === "source" ? (node.figures.source ?? "") : node.label || node.title);
    const isText = field === "source" || field === "operation";
    const compare = (a, b) =>
      isText ? collator.compare(text(a), text(b)) : (a.figures[field] || 0) - (b.figures[field] || 0);
    order = (a, b) => direction * compare(a, b);
  }

  function groupBy(name) {
    grouping = name;
    const byCycles = ["kind", "none"].includes(name) && headings.find((heading) => heading.dataset.field === "cycles");
    for (const heading of headings) heading.ariaSort = heading === byCycles ? "descending" : null;
    order = null;
    if (byCycles) sortBy(byCycles, -1);
    render();
  }

  for (const option of section.querySelectorAll("input[type=radio]")) {
    option.checked = option.value === grouping;
    option.parentElement.hidden = option.value === "training" && !varies("training");
    option.addEventListener("change", () => groupBy(option.value));
  }
  onSort(table, (heading, direction) => {
    sortBy(heading, direction);
    render();
  });
  filter.addEventListener("input", () => {
    toggled.clear();
    render();
  });
  more.addEventListener("click", () => {
    limit *= 4;
    render();
  });
  onChoice(section, () => {
    markChoice();
    showDetails(section.querySelector("#details"));
  });
  groupBy(grouping);
}

function fusedWith({ operation, parts }) {
  const own = operation.split("+");
  const others = parts
    .split(PART_SEPARATOR)
    .map((part) => part.split(" ")[0])
    .filter((name) => name && !own.includes(name));
  return others.length ? `with ${others.join(", ")}` : "";
}

function barOf(figures, cycles) {
  const parts = ["compute", "exchange"].map((kind) => {
    const part = element("i", { className: kind });
    part.style.width = `${(100 * figures[`${kind}_cycles`]) / cycles}%`;
    return part;
  });
  return element("span", { className: "bar" }, ...parts);
}

function showDetails(panel) {
  panel.hidden = !chosen.group;
  if (!chosen.group) return;
  const { title, operations } = chosen.group;
  const [first] = operations;
  const about =
    operations.length > 1
      ? { Operations: whole(operations.length), Kinds: [...new Set(operations.map((row) => row.kind))].join(", ") }
      : {
          Operation: first.operation,
          Scope: first.scope,
          "Entry point": first.entry,
          Source: first.source.split(", ").filter(Boolean),
          Shapes: first.shapes.replace("->", "→"),
          Dtype: first.dtype,
          Computes: first.parts.includes(PART_SEPARATOR) && first.parts.split(PART_SEPARATOR),
          Notes: first.notes.split("\n").filter(Boolean),
        };
  const figures = operationFacts(totalOf(operations), Object.keys(QUANTITIES.headings));
  panel.replaceChildren(element("h3", {}, title), factList(about), factList(figures));
}
