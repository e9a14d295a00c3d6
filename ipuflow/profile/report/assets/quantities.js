// The figures of an operation, or of a group of them. Their names and meanings are those of quantities.py.

const QUANTITIES = JSON.parse(document.getElementById("quantities").textContent);
const SUMMED = [
  "cycles",
  "share",
  "compute_cycles",
  "exchange_cycles",
  "waiting",
  "flops",
  "padded_flops",
  "exchanged_bytes",
];
const FORMATS = {
  share: percent,
  share_of_peak: percent,
  imbalance: (value) => `${value.toFixed(2)}×`,
  flops: (value) => scaled(value, "FLOP"),
  padded_flops: (value) => scaled(value, "FLOP"),
  exchanged_bytes: (value) => scaled(value, "B"),
  peak: (value) =>
    `${brief(value)} FLOP a tile and cycle${QUANTITIES.peaks[value] ? `: ${QUANTITIES.peaks[value]}` : ""}`,
};

// A group has only the figures that can be added up.
function totalOf(operations) {
  if (operations.length === 1) return operations[0];
  const total = Object.fromEntries(SUMMED.map((field) => [field, sum(operations.map((row) => row[field] || 0))]));
  total.share_of_peak = sum(operations.map((row) => row.share_of_peak * row.cycles || 0)) / total.cycles;
  return total;
}

// It is empty for 0, and for what is not known.
const figureText = (figures, field) => (figures[field] ? (FORMATS[field] ?? whole)(figures[field]) : "");

function operationFacts(figures, fields) {
  const shown = fields.filter((field) => field !== "passes" || figures.passes > 1);
  return Object.fromEntries(shown.map((field) => [QUANTITIES.headings[field], figureText(figures, field)]));
}
