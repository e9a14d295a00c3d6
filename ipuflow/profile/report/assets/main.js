// Starting the report. All but the lanes of the cards is about one card at a time.

const view = document.getElementById("view");
// The first card's part of the page is there from the start, and those of the others wait in templates.
const views = [
  view.cloneNode(true),
  ...Array.from(document.querySelectorAll("template"), (template) => template.content),
];
let wanted = 0;

async function showView(card) {
  wanted = card;
  delete document.body.dataset.drawn;
  const data = await readProfile(views[card].querySelector("script"));
  if (card !== wanted) return;
  view.replaceChildren(...views[card].cloneNode(true).childNodes);
  Object.assign(chosen, { group: null, row: null, phase: null });
  for (const show of [showTimeline, showOperations, showChip, showRoofline, showMemory]) show(data);
  showChoice(data, view.firstElementChild);
  makeSortable(view);
  choose({});
  // The charts are drawn in the next frame. Tests and benchmarks wait for this mark.
  requestAnimationFrame(() => setTimeout(() => (document.body.dataset.drawn = Math.round(performance.now()))));
}

followLinks();
followTheme(() => {
  colours.clear();
  choose({});
});
document.getElementById("picked").addEventListener("click", clearChoice);
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  hideTooltip();
  clearChoice();
});
const cards = document.getElementById("cards");
if (cards) {
  showCards(await readPayload(cards.querySelector("script")), showView);
  makeSortable(cards);
}
await showView(0);
