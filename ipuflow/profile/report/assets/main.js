// The theme, and then everything else.

function followTheme() {
  const [root, system] = [document.documentElement, matchMedia("(prefers-color-scheme: dark)")];
  function changed() {
    colours.clear();
    choose({});
  }
  system.addEventListener("change", changed);
  document.getElementById("theme").addEventListener("click", () => {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : system.matches;
    root.dataset.theme = isDark ? "light" : "dark";
    changed();
  });
}

// Inside a notebook's frame, a link to a section would load the notebook's own address.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView({ behavior: "smooth" });
  });
}

followTheme();
enlivenTables();
const profile = await readData();
for (const show of [showTimeline, showChip, showRoofline, showMemory]) show(profile);
// The charts are drawn in the next frame. Tests and benchmarks wait for this mark.
requestAnimationFrame(() => setTimeout(() => (document.body.dataset.drawn = Math.round(performance.now()))));
