// From cycles to places along the timeline. A loop's later passes would crowd out the first, so they can be folded.

function timeAxis(spans, end, isFolded) {
  const loops = range(spans.end.length).filter((span) => isFolded && spans.kind.at(span) === "loop");
  const open = loops.reduce((left, span) => left - (spans.end[span] - spans.start[span]), end);
  const foldWidth = Math.max(1, open * Math.min(0.07, 0.3 / loops.length));

  // Both rise, and the axis is straight between one pair and the next.
  const cycles = [0];
  const places = [0];
  function extend(cycle, most) {
    if (cycle <= cycles.at(-1)) return;
    places.push(places.at(-1) + Math.min(most, cycle - cycles.at(-1)));
    cycles.push(cycle);
  }
  for (const span of loops) {
    extend(spans.start[span], Infinity);
    extend(spans.end[span], foldWidth);
  }
  extend(Math.max(end, 1), Infinity);

  function convert(value, from, to) {
    const piece = clamp(lastAtMost(from, value, 0, from.length), 0, from.length - 2);
    return to[piece] + ((value - from[piece]) * (to[piece + 1] - to[piece])) / (from[piece + 1] - from[piece]);
  }

  return {
    length: places.at(-1),
    place: (cycle) => (loops.length ? convert(cycle, cycles, places) : cycle),
    cycle: (place) => convert(place, places, cycles),
    // Round numbers of cycles between two places, outside the folds.
    ticks(low, high, count) {
      return range(places.length - 1).flatMap((piece) => {
        const from = Math.max(low, places[piece]);
        const to = Math.min(high, places[piece + 1]);
        const isFold = places[piece + 1] - places[piece] < cycles[piece + 1] - cycles[piece] - 0.5;
        if (to <= from || isFold) return [];
        return ticks(this.cycle(from), this.cycle(to), Math.max(1, (count * (to - from)) / (high - low)));
      });
    },
  };
}
