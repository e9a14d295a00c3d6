// Numbers as text. These give what findings.py does, so that a figure reads alike wherever it stands.

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0, signDisplay: "negative" }).format;
const brief = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 }).format;
const counted = (count, noun, plural = `${noun}s`) => `${whole(count)} ${count === 1 ? noun : plural}`;

// With three digits and a decimal prefix.
function scaled(value, unit) {
  const prefixes = ["", "k", "M", "G", "T", "P"];
  let power = 0;
  while (value >= 999.5 * 1000 ** power && power < prefixes.length - 1) power++;
  return `${brief(value / 1000 ** power)} ${prefixes[power]}${unit}`;
}

function percent(share) {
  if (share >= 0.0995 || !share) return `${Math.floor(100 * share + 0.5)}%`;
  return share >= 0.001 ? `${(Math.floor(1000 * share + 0.5) / 10).toFixed(1)}%` : "<0.1%";
}

// "a/{query, key}/b" for "a/query/b" and "a/key/b".
function alternatives(texts) {
  if (texts.length < 2) return texts.join("");
  const words = texts.map((text) => text.split(/(?<=[/:])|(?=\/)/));
  const agree = (place) => words.every((own) => own.at(place) === words[0].at(place));
  const shortest = Math.min(...words.map((own) => own.length));
  let head = 0;
  let tail = 0;
  while (head < shortest - 1 && agree(head)) head++;
  while (head + tail < shortest - 1 && agree(-1 - tail)) tail++;
  const middles = words.map((own) => own.slice(head, own.length - tail).join(""));
  return `${words[0].slice(0, head).join("")}{${middles.join(", ")}}${words[0].slice(words[0].length - tail).join("")}`;
}

const tileName = (tiles, row) => `${tiles.number[row]} (physical ${tiles.physical[row]})`;
