// Sorting by a table's headings.

const collator = new Intl.Collator("en", { numeric: true });

// `sort` is given the heading that was clicked, and 1 for ascending or -1 for descending.
function onSort(table, sort) {
  const headings = table.querySelectorAll("thead th");
  for (const heading of headings) {
    heading.addEventListener("click", () => {
      const isAscending = heading.ariaSort ? heading.ariaSort === "descending" : !heading.classList.contains("number");
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = isAscending ? "ascending" : "descending";
      sort(heading, isAscending ? 1 : -1);
    });
  }
}

// For the tables whose rows are in the page already.
function makeSortable(root) {
  for (const table of root.querySelectorAll("table.sortable")) {
    onSort(table, (heading, direction) => {
      const text = (row) => row.cells[heading.cellIndex].textContent;
      const number = (row) => Number(row.cells[heading.cellIndex].dataset.value) || 0;
      const isNumber = heading.classList.contains("number");
      const order = (a, b) => (isNumber ? number(a) - number(b) : collator.compare(text(a), text(b)));
      const body = table.tBodies[0];
      for (const row of [...body.rows].sort((a, b) => direction * order(a, b))) body.append(row);
    });
  }
}
