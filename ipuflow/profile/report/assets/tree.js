// Grouping the operations. A node is a group, with `label`, `figures` and `children` too. A leaf has no children.

const GROUPINGS = {
  layer: (operation) => operation.scope.split(".").filter(Boolean),
  kind: (operation) => [operation.kind],
  training: (operation) => [operation.training, ...GROUPINGS.layer(operation)],
  none: () => [],
};

function treeOf(operations, grouping, byEntry) {
  const paths = operations.map((row) => [
    ...(byEntry && grouping !== "none" ? [row.entry] : []),
    ...GROUPINGS[grouping](row),
  ]);
  const members = operations.map((operation, index) => ({ operation, path: paths[index] }));
  return childrenOf(members, 0, grouping);
}

// In the order in which they first run. `members` have the first `depth` names of their paths in common.
function childrenOf(members, depth, grouping) {
  const groups = Map.groupBy(members, (member) => member.path[depth] ?? member);
  return Array.from(groups.values(), (own) => {
    const [{ operation, path }] = own;
    // A chain of scopes with nothing else in them is one row.
    let end = depth;
    while (end < path.length && own.every((member) => member.path[end] === path[end])) end++;
    const isBareNumber = depth > 0 && /^\d+$/.test(path[depth]); // "layer.3" reads better than "3"
    const label = path.slice(isBareNumber ? depth - 1 : depth, end).join(".");
    if (own.length === 1 && (grouping !== "kind" || !label)) {
      return { ...groupOf(operation), label, figures: operation, children: [] };
    }
    const operations = own.map((member) => member.operation);
    const title = path.slice(0, end).join(".");
    const children = childrenOf(own, end, grouping);
    return { key: `${grouping} ${title}`, title, operations, label, figures: totalOf(operations), children };
  });
}

// A tree starts open down to the model's layers, and no further.
function startsOpen(node, grouping) {
  return grouping === "layer" && new Set(node.operations.map((operation) => operation.layer)).size > 1;
}

function matching(operations, filter) {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  const fields = ["title", "operation", "scope", "kind", "source", "parts", "dtype", "entry", "training"];
  return operations.filter((operation) => {
    const text = fields
      .map((field) => operation[field])
      .join(" ")
      .toLowerCase();
    return words.every((word) => text.includes(word));
  });
}
