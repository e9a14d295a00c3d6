// Light or dark. The reader's choice is remembered, where the browser lets the page store anything.

const THEME_KEY = "ipuflow-theme";

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // as in a notebook's frame
  }
}

function followTheme(changed = () => {}) {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  root.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? "";
  system.addEventListener("change", changed);
  document.getElementById("theme").addEventListener("click", () => {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : system.matches;
    root.dataset.theme = isDark ? "light" : "dark";
    withStorage((storage) => storage.setItem(THEME_KEY, root.dataset.theme));
    changed();
  });
}

// Inside a notebook's frame, a link to a section would load the notebook's own address.
function followLinks() {
  for (const link of document.querySelectorAll("nav a")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      const section = document.querySelector(link.getAttribute("href"));
      section.tabIndex = -1;
      section.focus({ preventScroll: true });
      section.scrollIntoView({ behavior: "smooth" });
    });
  }
}
