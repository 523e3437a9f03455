// The view lives in the address, as #SECTION?KEY=VALUE&..., so it can be reloaded, shared and left with Back.
// What an address holds is only ever compared with the report's own names, or shown as text.
const FILTERS = ["search", "group", "system", "against", "outcome", "question"];
const NO_FILTERS = Object.fromEntries(FILTERS.map((key) => [key, ""]));
const renderers = [];
let view;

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

function render() {
  view = readAddress();
  for (const each of renderers) each();
  for (const each of document.links) if (each.changes) each.href = address(each.changes);
}

// Keystrokes in a row are one step in the history.
function go(changes, { typing = false } = {}) {
  const next = address(changes), again = next === location.hash || (typing && history.state?.typing);
  history[again ? "replaceState" : "pushState"]({ typing }, "", next);
  render();
}

const scrollToSection = () => byId(view.section)?.scrollIntoView();

// The browser itself scrolls back to where a visited view was left.
function arrive() {
  const visited = history.state !== null;
  history.replaceState({ ...history.state, typing: false }, "");
  render();
  if (!visited) scrollToSection();
}

view = readAddress();
addEventListener("popstate", arrive);
addEventListener("click", (event) => {
  const { changes } = event.target.closest("a") ?? {};
  if (!changes || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(changes);
  if (changes.section) scrollToSection();
});
