// Small helpers for arrays and for the document.

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const greatest = (values, least = 0) => values.reduce((a, b) => Math.max(a, b), least);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const range = (length) => Array.from({ length }, (_, index) => index);

// The last index from `low` to before `high` whose value is at most `value`, or `low` - 1.
function lastAtMost(sorted, value, low, high) {
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children); // as text, never as markup
  return made;
}

// A cell that loses its start when it is too narrow, since a source ends with its file and line.
const sourceCell = (text, title = text) => element("td", { className: "source", title }, element("bdi", {}, text));

// Facts that are empty are left out. One may be a list, of a line each.
function factList(facts) {
  const pairs = Object.entries(facts)
    .filter(([, value]) => value && value.length !== 0)
    .map(([name, value]) => [name, ...[value].flat().map((line) => element("div", {}, line))]);
  const items = pairs.flatMap(([name, ...lines]) => [element("dt", {}, name), element("dd", {}, ...lines)]);
  return element("dl", { className: "facts" }, ...items);
}

function showAbsent(section, message) {
  section.replaceChildren(
    element("div", { className: "heading" }, section.querySelector("h2")),
    element("p", { className: "absent" }, message),
  );
}
