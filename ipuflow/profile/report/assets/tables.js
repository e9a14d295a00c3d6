// Sorting the tables, and choosing an operation by its row.

function enlivenTables() {
  const collator = new Intl.Collator("en", { numeric: true });
  for (const heading of document.querySelectorAll("th")) {
    heading.addEventListener("click", () => {
      const [table, isText] = [heading.closest("table"), heading.classList.contains("text")];
      const isAscending = heading.ariaSort ? heading.ariaSort === "descending" : isText;
      for (const each of table.querySelectorAll("th")) each.ariaSort = null;
      heading.ariaSort = isAscending ? "ascending" : "descending";
      const text = (row) => row.cells[heading.cellIndex].textContent;
      const number = (row) => Number(row.cells[heading.cellIndex].dataset.value) || 0;
      const order = isText ? (a, b) => collator.compare(text(a), text(b)) : (a, b) => number(a) - number(b);
      const body = table.tBodies[0];
      for (const row of [...body.rows].sort((a, b) => (isAscending ? order(a, b) : order(b, a)))) body.append(row);
    });
  }

  const rows = document.querySelectorAll("#operations tbody tr");
  for (const row of rows) row.addEventListener("click", () => toggleOperation(row.cells[0].textContent));
  listeners.push(() => {
    for (const row of rows) row.classList.toggle("chosen", row.cells[0].textContent === chosen.operation);
  });
}
