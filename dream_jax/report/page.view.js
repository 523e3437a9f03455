// The view lives in the address, as #SECTION?KEY=VALUE&..., so it can be reloaded, shared and left with Back.
// What an address holds is only ever compared with the report's own names, or shown as text.
// The reader's place lives in the history's state. The browser cannot restore it, as the list is built anew.
const FILTERS = ["search", "group", "system", "against", "outcome", "question"];
const NO_FILTERS = Object.fromEntries(FILTERS.map((key) => [key, ""]));
const renderers = [];
const opened = new Set(history.state?.opened); // The ids of what has been unfolded.
let view, scrolling;

function readAddress() {
  const [, section, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s), values = new URLSearchParams(query);
  return { section, highlight: values.getAll("highlight"), ...Object.fromEntries(FILTERS.map((key) => [key, values.get(key) ?? ""])) };
}

function address(changes) {
  const next = { ...view, ...changes };
  const query = String(new URLSearchParams([
    ...FILTERS.filter((key) => next[key]).map((key) => [key, next[key]]),
    ...next.highlight.map((name) => ["highlight", name]),
  ]));
  return `#${next.section}${query && `?${query}`}`;
}

// A link to the present view with `changes`. Its address follows the view, so it can be copied.
function link(changes, ...children) {
  return withProperties(element("a", "", ...children), { changes, href: address(changes) });
}

const questionsLink = (filters, ...children) => link({ ...NO_FILTERS, ...filters, section: "questions" }, ...children);
const keep = (state) => history.replaceState({ ...history.state, opened: [...opened], ...state }, "");
const placeOf = (node) => ({ id: node.id, top: node.getBoundingClientRect().top });

function fold(id, className, title, ...children) {
  const node = withProperties(element("details", className, element("summary", "", title), ...children), { id, open: opened.has(id) });
  node.addEventListener("toggle", () => {
    opened[node.open ? "add" : "delete"](id);
    keep({});
  });
  return node;
}

// The place is the section or the card at the top of the window.
function keepPlace() {
  const passed = [...document.querySelectorAll("section, article")].findLast((each) => each.getBoundingClientRect().top < 60);
  keep({ place: placeOf(passed ?? byId("top")), link: [...document.links].indexOf(document.activeElement) });
}

function render() {
  view = readAddress();
  for (const each of renderers) each();
  for (const each of [...document.links].filter((each) => each.changes)) {
    const next = address(each.changes);
    if (each.getAttribute("href") !== next) each.href = next; // Each write costs a restyling.
  }
  const { place } = history.state, node = byId(place?.id) ?? byId(view.section);
  if (place && node?.id === place.id) scrollBy(0, placeOf(node).top - place.top);
  else node?.scrollIntoView();
  return node;
}

// Stays at the reader's place, unless `state` says otherwise. Keystrokes in a row are one step in the history.
function go(changes, state = {}) {
  keepPlace();
  const { place, cards, typing } = history.state, next = address(changes), { id } = document.activeElement;
  const sameList = FILTERS.every((key) => (changes[key] ?? view[key]) === view[key]);
  const again = next === location.hash || (typing && state.typing);
  history[again ? "replaceState" : "pushState"]({ place, opened: [...opened], cards: sameList ? cards : undefined, ...state }, "", next);
  const node = render();
  const control = byId(id); // It may have been built anew, or have hidden itself.
  focusOn("place" in state ? node : control?.hidden ? control.previousElementSibling : control);
}

function arrive() {
  keep({ typing: false });
  const node = render();
  if (location.hash || history.state.link >= 0) focusOn(document.links[history.state.link] ?? node);
}

view = readAddress();
history.scrollRestoration = "manual";
addEventListener("popstate", arrive);
addEventListener("beforeunload", keepPlace);
addEventListener("scroll", () => {
  clearTimeout(scrolling);
  scrolling = setTimeout(keepPlace, 200); // Browsers limit how often the history may be written.
});
addEventListener("click", (event) => {
  const target = event.target.closest("a");
  if (!target?.changes || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(target.changes, target.changes.section ? { place: undefined, cards: undefined } : target.state?.());
});
