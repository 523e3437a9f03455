// The data, and the pieces that every section is built from.
// All text enters the page through append(), as text and never as markup.
const byId = (id) => document.getElementById(id);
const { figures, tables, looks, plots, answers, members, dialogues, questions, notTakenAsText } = JSON.parse(byId("data").textContent);
const FEW = 7; // With more systems than this, the page shows less of each at first.
const GLYPHS = { o: "●", s: "■", "^": "▲", D: "◆", v: "▼" }; // By Matplotlib's names.

// Every figure comes from a table, as the text that its LaTeX has. A record is a row's cells by their titles.
const titlesOf = (name) => tables[name].rows[0].map((cell) => cell.text);
const recordsOf = (name) => (tables[name]?.rows ?? []).slice(1).map((row) => Object.fromEntries(titlesOf(name).map((title, n) => [title, row[n]])));
const unstarred = (cell) => cell.text.replace("*", "");

// Best first. Each has its answers, and `seeds` has the answers of each seed.
const systems = recordsOf("accuracy").map((record) => ({ ...answers.find((each) => each.name === record.System.text), record }));
const isLong = (system) => system.name.length > 24; // As a sweep's names are.
const systemsAndSeeds = systems.flatMap((each) => [each, ...each.seeds]);
const named = (name) => systemsAndSeeds.find((each) => each.name === name);

const pairs = recordsOf("significance").map((record) => ({
  better: record.System.text,
  worse: record.Over.text,
  lead: unstarred(record.Lead),
  size: record.Lead.value,
  significant: record.Lead.text.endsWith("*"),
  interval: record["95% interval"].text,
  p: record.p.text,
  corrected: record["Corrected p"].text,
}));
const comparison = (a, b) => pairs.find(({ better, worse }) => (better === a.name && worse === b.name) || (better === b.name && worse === a.name));

const DIVISIONS = { by_type: "Type", by_turns: "Turns", by_target: "Target speaker", by_distractor: "Confusing distractor", by_column: figures.group_by };
const groupName = (key, name) => `${DIVISIONS[key]}: ${name}`;
const groups = new Map(Object.keys(DIVISIONS).flatMap((key) =>
  Object.entries(members[key]).map(([name, held]) => [groupName(key, name), new Set(held)])));

const count = (n) => n.toLocaleString("en");
const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat());
  return node;
}

const withProperties = Object.assign;

function download(name, text) {
  withProperties(element("a"), { href: URL.createObjectURL(new Blob([text])), download: name }).click();
}

// Tab goes on from here.
function focusOn(node) {
  if (node && node.tabIndex < 0) node.tabIndex = -1;
  node?.focus({ preventScroll: true });
}

// What is too wide scrolls, under a line that says so for as long as some of it is out of sight.
function scroller(className, content) {
  const cue = element("p", "cue"), pane = element("div", "scroll", content);
  function update() {
    const hidden = pane.scrollWidth - pane.clientWidth;
    cue.textContent = hidden < 2 ? "" : hidden - pane.scrollLeft < 2 ? "← Scroll back for more" : "Scroll sideways for more →";
  }
  pane.addEventListener("scroll", update);
  new ResizeObserver(() => requestAnimationFrame(update)).observe(pane);
  return element("div", `frame ${className}`, cue, pane);
}

function mark({ system }) {
  const [, colour, marker] = looks[system], node = element("span", "mark");
  node.dataset.glyph = GLYPHS[marker];
  node.style.color = colour;
  return node;
}

// A long name breaks before an "=" rather than inside the number after it.
const label = (system) => element("span", "name", mark(system), system.name.split(/(?==)/).flatMap((part) => [part, element("wbr")]));

// A row is a list of cells, and a cell is a <td> or what goes in one.
function table(header, rows, className = "") {
  const row = (tag, cells) => element("tr", "", cells.map((cell) => (cell instanceof HTMLTableCellElement ? cell : element(tag, "", cell))));
  const body = element("tbody", "", rows.map((cells) => row("td", cells)));
  const node = element("table", "", element("thead", "", row("th", header)), body);
  node.style.setProperty("--columns", header.length);
  return scroller(className, node);
}

function tinted(node, colour, strength) {
  node.style.background = `color-mix(in srgb, var(--${colour}) ${Math.round(100 * strength)}%, white)`;
  return node;
}

const shaded = (colour, strength, ...children) => tinted(element("td", "cell", ...children), colour, strength);
