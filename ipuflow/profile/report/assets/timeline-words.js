// What the timeline says of its steps, and of the bands above them that name the operations.

const KIND_LABELS = new Map([
  ["compute", "Compute"],
  ["exchange", "Exchange"],
  ["synchronization", "At a barrier"],
  ["idle", "No work"],
  ["host", "Host"],
  ["loop", "Later passes"],
  ["overall", "Whole call"],
]);

const loopOf = ({ loops, spans }, span) => loops.find((loop) => loop.phase === spans.phase[span]);

// Each is { names, owner, loop, span, start, end }. The names are from the longest to the shortest.
function bandsOf(data) {
  const { spans } = data;
  const bands = [];
  for (const span of range(spans.end.length)) {
    const loop = spans.kind.at(span) === "loop" ? loopOf(data, span) : undefined;
    const owner = loop ? undefined : spans.owner[span];
    const last = bands.at(-1);
    if (last && last.owner === owner && last.loop === loop) last.end = spans.end[span];
    else
      bands.push({ names: bandNames(owner, loop), owner, loop, span, start: spans.start[span], end: spans.end[span] });
  }
  return bands;
}

function bandNames(owner, loop) {
  if (!loop) return owner ? [owner.title, owner.kind] : [];
  const later = loop.kind === "layers" ? counted(loop.passes - 1, "more layer") : "later passes";
  return [`${later} of ${loop.operation}`, later];
}

function loopFacts(loop) {
  const once = loop.entered > 1 ? ", when first entered" : "";
  return {
    Loop: loop.operation,
    Source: loop.source,
    Passes: whole(loop.passes) + (loop.entered > 1 ? ` on average; it is entered ${whole(loop.entered)} times` : ""),
    [`Cycles of the first pass${once}`]: whole(loop.first_pass),
    [`Cycles of the later passes${once}`]: whole(loop.cycles - loop.first_pass),
    "Cycles of all passes": whole(loop.total_cycles),
  };
}

function describeBand({ owner, loop, start, end }) {
  if (loop) return { title: "Later passes", colour: "loop", facts: loopFacts(loop) };
  const isAll = end - start === owner.cycles;
  const facts = {
    Scope: owner.scope,
    [owner.passes > 1 ? "Cycles here, in its first pass" : "Cycles here"]: !isAll && whole(end - start),
    ...operationFacts(owner, ["cycles", "share", "passes"]),
  };
  return { title: owner.title, facts };
}

function describeSample(data, row, i, isAtBarrier) {
  const { samples, spans, tiles } = data;
  const span = samples.span[i];
  const kind = isAtBarrier ? "synchronization" : samples.kind.at(i);
  const loop = kind === "loop" && loopOf(data, span);
  if (loop) return { title: "Later passes", colour: kind, facts: { Tile: tileName(tiles, row), ...loopFacts(loop) } };

  const owner = spans.owner[span];
  const start = samples.start[i];
  const early = samples.early[i] ? `, and ${whole(samples.early[i])} before the last tile had its inputs` : "";
  const facts = {
    Tile: tileName(tiles, row),
    Phase: String(spans.phase[span]),
    Scope: owner?.scope,
    Source: owner?.source,
    Kernel: samples.kernel.at(i),
    Cause: samples.cause.at(i),
    Shown: spans.passes[span] > 1 && whichRun(data, span),
    "Cycles on this tile": `${whole(samples.length[i])} (${whole(start)} to ${whole(start + samples.length[i])})${early}`,
    "Of those, at the barrier": samples.barrier[i] && whole(samples.barrier[i]),
    ...trafficFacts(data, i),
    Metadata: samples.metadata.at(i),
  };
  return { title: `${KIND_LABELS.get(kind) ?? kind} · ${owner?.title ?? ""}`, colour: kind, facts };
}

function whichRun({ spans, loops }, span) {
  const runs = spans.passes[span];
  const phase = spans.phase[span];
  const loop = loops.find((loop) => loop.body <= phase && phase < loop.phase); // the innermost comes first
  if (loop?.kind === "layers" && runs === loop.passes) return `the first of ${whole(runs)} layers`;
  if (loop?.kind === "while" && loop.entered === 1 && runs === loop.passes + 1) {
    return `the first of ${whole(runs)} tests: one before each of the ${whole(loop.passes)} passes, and a last`;
  }
  return `the first of the ${whole(runs)} times that this step is taken`;
}

function trafficFacts({ samples, spans }, i) {
  const count = samples.senders[i];
  const [lowest, highest] = [samples.lowest_sender[i], samples.highest_sender[i]];
  let senders = `${whole(count)} tiles, among ${lowest} to ${highest}`;
  if (count === 2) senders = `tiles ${lowest} and ${highest}`;
  if (count === 1) senders = lowest < 0 ? "the host" : `tile ${lowest}`;
  if (!["exchange", "host"].includes(samples.kind.at(i))) return {};
  return {
    Received: `${whole(samples.received[i])} bytes`,
    From: count && senders,
    Sent: samples.sent[i] && `${whole(samples.sent[i])} bytes`,
    Tensors: spans.tensors.at(samples.span[i]),
  };
}
