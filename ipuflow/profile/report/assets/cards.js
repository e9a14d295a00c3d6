// A lane for each card, with the transfers between them. Its times come from a model of the host, not from stamps.

const ACTIVITY_LABELS = new Map([
  ["compute", "Compute"],
  ["send", "Send to the host"],
  ["receive", "Receive from the host"],
]);
const PEERS = { "-1": "the caller", "-2": "the other replicas" };

const microseconds = (value) => `${value.toLocaleString("en-US", { maximumFractionDigits: 1 })} µs`;

// `showCard` is told which card the reader wants the rest of the page to be about.
function showCards({ activities: table, count }, showCard) {
  const section = document.getElementById("cards");
  const options = Array.from(section.querySelectorAll("input[type=radio]"));
  for (const option of options) option.addEventListener("change", () => showCard(Number(option.value)));
  const activities = recordsOf(table).sort((a, b) => a.start - b.start);
  if (!activities.length) return;
  const origin = activities[0].start;
  for (const activity of activities) {
    activity.from = 1e6 * (activity.start - origin);
    activity.to = activity.from + 1e6 * activity.seconds;
  }
  const lanes = range(count).map((card) => activities.filter((activity) => activity.card === card));
  const links = linksBetween(activities);
  const across = new Extent(
    greatest(
      activities.map((activity) => activity.to),
      1,
    ),
    1,
  );
  const down = new Extent(count, count);
  showLegend(section, [...ACTIVITY_LABELS]);
  section.querySelector(".chart").style.height = `${clamp(count * 44 + 44, 130, 440)}px`;

  const xOf = (time, box) => box.left + across.fraction(time) * box.width;
  const yOf = (lane, box) => box.top + (lane / count) * box.height;
  const locate = ({ from, to, card }, box) => ({
    left: xOf(from, box),
    right: Math.max(xOf(from, box) + 1, xOf(to, box)),
    top: yOf(card + 0.2, box),
    bottom: yOf(card + 0.8, box),
  });

  function draw(context, box) {
    const times = ticks(across.from, across.to, box.width / 100).map((time) => [xOf(time, box), whole(time)]);
    const cards = range(count).map((card) => [yOf(card + 0.5, box), String(card)]);
    drawAxes(context, box, ["Microseconds, by the model", times], ["Card", cards]);
    clipped(context, box, () => {
      const shown = options.findIndex((option) => option.checked);
      fill(context, { ...box, top: yOf(shown, box), bottom: yOf(shown + 1, box) }, paint("wash"));
      for (const activity of activities) {
        const outline = locate(activity, box);
        const [left, right] = [outline.left, outline.right].map((x) => clamp(x, box.left, box.right));
        const name = activity.kind === "compute" ? `call ${activity.call}` : activity.tensor;
        fill(context, outline, paint(activity.kind, activity.call % 2 ? 0.8 : 1));
        if (outline.bottom - outline.top > 13)
          writeWithin(context, name, left, right, yOf(activity.card + 0.5, box), "card");
      }
      for (const [sent, received] of links) {
        const inward = Math.sign(received.card - sent.card) * 0.3;
        const [x, y] = [xOf(received.from, box), yOf(received.card + 0.5 - inward, box)];
        segment(context, xOf(sent.to, box), yOf(sent.card + 0.5 + inward, box), x, y, "ink");
        fill(context, boxAround(x, y, 2), paint("ink"));
      }
    });
  }

  function move(activity, sideways, downward) {
    if (!activity) return activities.find((first) => first.to > across.from);
    const lane = lanes[activity.card + downward] ?? [];
    const next = sideways
      ? lane[lane.indexOf(activity) + sideways]
      : (lane.find((other) => other.to > activity.from) ?? lane.at(-1));
    if (next && across.reveal(next.from, next.to)) view.redraw();
    return next;
  }

  function describe({ kind, card, replica, call, entry, tensor, peer, bytes, cycles, from, to }) {
    const facts = {
      Call: `${whole(call)}, of "${entry}"`,
      Replica: replica && String(replica),
      Tensor: tensor,
      [kind === "send" ? "For" : "From"]: kind !== "compute" && (PEERS[peer] ?? `card ${peer}`),
      Bytes: bytes && whole(bytes),
      Cycles: cycles && whole(cycles),
      "Time, by the model": `${microseconds(to - from)}, from ${microseconds(from)}`,
    };
    return { title: `${ACTIVITY_LABELS.get(kind) ?? kind} · card ${card}`, colour: kind, facts };
  }

  const itemAt = (x, y, box) => activities.find((activity) => isInside(x, y, locate(activity, box))) ?? null;
  const pick = ({ card }) => options[card]?.click();
  const margins = { left: 56, top: 2, right: 2, bottom: 36 };
  const view = chart(section.querySelector("canvas"), margins, { draw, itemAt, move, locate, describe, pick });
  steer(section, view, across, down);
}

// Pairs of a send and the receive that takes the same tensor, in the same call, from that card.
function linksBetween(activities) {
  const transfers = activities.filter((activity) => activity.kind !== "compute" && activity.peer >= 0);
  const route = ({ kind, card, peer }) => (kind === "send" ? [card, peer] : [peer, card]);
  const byRoute = Map.groupBy(transfers, (transfer) =>
    JSON.stringify([transfer.call, transfer.tensor, ...route(transfer)]),
  );
  return Array.from(byRoute.values()).flatMap((own) => {
    const [sends, receives] = ["send", "receive"].map((kind) => own.filter((transfer) => transfer.kind === kind));
    return sends.slice(0, receives.length).map((send, turn) => [send, receives[turn]]);
  });
}
