// Each operation's speed against its arithmetic for each byte received. Both are for the average tile, on log scales.

const BYTES_PER_CYCLE = 4; // that a tile can receive
const STRIP = 76; // the width of the part for what exchanges nothing
const NEAR = 7; // pixels. Operations that lie closer share a dot
const MOST_LABELS = 7;

function showRoofline({ operations, tiles, clockHz }) {
  const section = document.getElementById("roofline");
  const points = operations
    .filter((operation) => operation.flops > 0 && operation.cycles > 0)
    .map((operation) => ({
      operation,
      speed: operation.flops / operation.cycles / tiles.count,
      intensity: operation.flops / operation.exchanged_bytes,
    }))
    .sort((a, b) => b.operation.cycles - a.operation.cycles);
  if (!points.length) return showAbsent(section, "This profile counts no FLOP.");

  const roofs = roofsOver(points.map((point) => point.operation.peak));
  const intensities = points.map((point) => Math.log10(point.intensity)).filter(Number.isFinite);
  const left = -Math.ceil(greatest(intensities.map((power) => 0.1 - power)));
  const right = Math.ceil(greatest(intensities, 2.8) + 0.1);
  const bottom = -Math.ceil(greatest(points.map((point) => 0.4 - Math.log10(point.speed))));
  const top = Math.log10(3 * greatest([...roofs, ...points.map((point) => point.speed)]));
  let dots = [];

  function xOf(intensity, box) {
    if (intensity === Infinity) return box.right - STRIP / 2;
    return box.left + ((Math.log10(intensity) - left) / (right - left)) * (box.width - STRIP);
  }
  const yOf = (speed, box) => box.bottom - ((Math.log10(speed) - bottom) / (top - bottom)) * box.height;

  // Returns the outlines of its labels.
  function drawFrame(context, box) {
    const decades = (low, high, place) =>
      range(Math.floor(high - low) + 1).map((n) => [place(10 ** (low + n), box), brief(10 ** (low + n))]);
    fill(context, { ...box, left: box.right - STRIP }, paint("wash", 0.6));
    const across = ["FLOP for each byte received", decades(left, right, xOf)];
    drawAxes(context, box, across, ["FLOP for each tile and cycle", decades(bottom, top, yOf)], { grid: true });
    write(context, "no exchange", box.right - STRIP / 2, box.bottom - 9, "center");

    const ends = [Math.max(10 ** left, 10 ** bottom / BYTES_PER_CYCLE), greatest(roofs) / BYTES_PER_CYCLE];
    const slope = ends.map((intensity) => [xOf(intensity, box), yOf(intensity * BYTES_PER_CYCLE, box)]);
    line(context, slope, "exchange", { width: 2 });
    const labels = [boxAround(box.right - STRIP / 2, box.bottom - 9, STRIP / 2, 7)];
    for (const peak of roofs) {
      const y = yOf(peak, box);
      segment(context, xOf(peak / BYTES_PER_CYCLE, box), y, box.right, y, "faint", { dash: [4, 3] });
      const text = `peak ${brief(peak)}`;
      const half = context.measureText(text).width / 2;
      const x = Math.max(box.left + half + 2, xOf(peak / BYTES_PER_CYCLE, box) - half - 12);
      const outline = boxAround(x, y - 4, half, 6);
      if (labels.some((other) => overlap(other, outline))) continue;
      labels.push(outline);
      write(context, text, x, y - 4, "center");
    }
    return labels;
  }

  // What is picked has dots of its own, which come last, so that nothing hides them.
  function gatherDots(box) {
    const picked = new Set(chosen.group?.operations);
    const gathered = [];
    for (const point of points) {
      const [x, y] = [xOf(point.intensity, box), yOf(point.speed, box)];
      const isPicked = picked.has(point.operation);
      const near = gathered.find((dot) => dot.isPicked === isPicked && Math.hypot(dot.x - x, dot.y - y) < NEAR);
      if (near) near.points.push(point);
      else gathered.push({ x, y, isPicked, points: [point] });
    }
    for (const dot of gathered) {
      dot.share = sum(dot.points.map((point) => point.operation.share));
      dot.radius = Math.max(dot.isPicked ? 5 : 3, 14 * Math.sqrt(dot.share));
    }
    return gathered.sort((a, b) => a.isPicked - b.isPicked || b.share - a.share);
  }

  function draw(context, box) {
    const taken = drawFrame(context, box);
    dots = gatherDots(box);
    context.setLineDash([]);
    for (const dot of dots) {
      context.beginPath();
      context.arc(dot.x, dot.y, dot.radius, 0, 2 * Math.PI);
      context.fillStyle = paint("compute", chosen.group && !dot.isPicked ? 0.25 : 1);
      Object.assign(context, { strokeStyle: paint(dot.isPicked ? "ink" : "card"), lineWidth: 1.5 });
      context.fill();
      context.stroke();
      taken.push(boxAround(dot.x, dot.y, dot.radius));
    }
    const named = dots.filter((dot) => (chosen.group ? dot.isPicked : dot.share >= 0.02));
    for (const dot of named.slice(0, MOST_LABELS)) labelDot(context, box, dot, dots, taken);
  }

  // An item is a point. Of those that share a dot, each click picks the next.
  function itemAt(x, y) {
    const hit = dots.findLast((dot) => Math.hypot(dot.x - x, dot.y - y) <= dot.radius + 2);
    return hit ? hit.points[0] : null;
  }

  const sharing = (point) => points.filter((other) => Math.hypot(...offset(other, point)) < NEAR);
  const offset = (a, b) => [xOf(a.intensity, box) - xOf(b.intensity, box), yOf(a.speed, box) - yOf(b.speed, box)];

  function describe(point) {
    const { operation, speed, intensity } = point;
    const others = sharing(point).filter((other) => other !== point);
    const names = others.slice(0, 4).map((other) => other.operation.title);
    const facts = {
      Scope: operation.scope,
      Source: operation.source,
      Speed: clockHz && `${scaled(speed * tiles.count * clockHz, "FLOP/s")}, or ${brief(speed)} FLOP a tile and cycle`,
      ...operationFacts(operation, ["share_of_peak", "peak", "share"]),
      "FLOP for each byte": intensity < Infinity && brief(intensity),
      "Also here": [
        ...names,
        ...(others.length > names.length ? [`and ${whole(others.length - names.length)} more`] : []),
      ],
    };
    return { title: operation.title, facts };
  }

  function pick(point) {
    const here = sharing(point);
    const isPicked = chosen.group?.key === groupOf(point.operation).key;
    const next = isPicked ? here[here.indexOf(point) + 1] : point;
    choose({ group: next ? groupOf(next.operation) : null });
  }

  const move = (point, across, down) => points[point ? points.indexOf(point) + across + down : 0] ?? null;
  const locate = (point, box) => boxAround(xOf(point.intensity, box), yOf(point.speed, box), 8);
  const margins = { left: 60, top: 4, right: 2, bottom: 36 };
  const { box } = chart(section.querySelector("canvas"), margins, { draw, itemAt, move, locate, describe, pick });
  section.querySelector("output").value = roofs.map((peak) => `${brief(peak)}: ${QUANTITIES.peaks[peak]}`).join(" · ");
}

// The chip's peaks that these operations are held against. One that mixes dtypes has a peak between two of them.
function roofsOver(peaks) {
  const known = Object.keys(QUANTITIES.peaks).map(Number);
  const roofs = peaks.map((peak) => known.find((roof) => roof >= peak) ?? known.at(-1));
  return [...new Set(roofs)].sort((a, b) => b - a);
}

// In the nearest free place, with a line to its dot that crosses no other.
function labelDot(context, box, dot, dots, taken) {
  const [first, second] = dot.points.map((point) => point.operation.title);
  let text = first;
  if (second)
    text += dot.points.length > 2 || first.length > 20 ? ` and ${whole(dot.points.length - 1)} more` : ` and ${second}`;
  const half = context.measureText(text).width / 2 + 2;
  for (const distance of [10, 24, 40, 58]) {
    for (const angle of [90, 0, 180, 45, 135, 270, 315, 225].map((degrees) => (degrees * Math.PI) / 180)) {
      const along = (length) => [dot.x + length * Math.cos(angle), dot.y + length * Math.sin(angle)];
      const [x, y] = along(dot.radius + distance);
      const centre = [x + half * Math.round(Math.cos(angle)), y + 7 * Math.round(Math.sin(angle))];
      const outline = boxAround(...centre, half, 7);
      const isWithin = isInside(outline.left, outline.top, box) && isInside(outline.right, outline.bottom, box);
      const path = range(distance).map((step) => along(dot.radius + 2 + step));
      const crosses = (other) =>
        other !== dot && path.some(([x, y]) => Math.hypot(other.x - x, other.y - y) < other.radius);
      const rivals = dots.filter((other) => other.isPicked === dot.isPicked);
      if (!isWithin || taken.some((other) => overlap(other, outline)) || rivals.some(crosses)) continue;
      taken.push(outline);
      line(context, [along(dot.radius), [x, y]], "faint");
      write(context, text, ...centre, "center", "ink");
      return;
    }
  }
}
