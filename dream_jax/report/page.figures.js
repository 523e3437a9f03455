// Everything above the question browser.

// A system's name, as a button that highlights it in every plot.
function toggle(system) {
  const node = withProperties(element("button", "toggle", label(system)), { title: "Highlight in the plots" });
  const isOn = () => view.highlight.includes(system.name);
  node.addEventListener("click", () => go({
    section: node.closest("section").id,
    highlight: isOn() ? view.highlight.filter((name) => name !== system.name) : [...view.highlight, system.name],
  }));
  renderers.push(() => node.setAttribute("aria-pressed", isOn()));
  return systems.length > 1 ? node : label(system);
}

function plot(name, alt) {
  const svg = plots[`${name}.svg`];
  if (!svg) return [];
  const [width, height] = svg.match(/viewBox="0 0 (\S+) (\S+)"/).slice(1).map((points) => 1.45 * points);
  const image = withProperties(element("img"), { alt, width, height });
  image.style.minWidth = `${0.5 * width}px`; // Past this it scrolls, so its text stays legible.
  let shown;
  renderers.push(() => {
    const kept = systems.filter((each) => view.highlight.includes(each.name)).map((each) => `:not([id^="system-${each.system}-"])`).join("");
    const style = kept && `<style>[id^="system-"]${kept} { opacity: 0.13 }</style>`;
    if (shown !== kept) image.src = `data:image/svg+xml,${encodeURIComponent(svg.replace("</svg>", `${style}</svg>`))}`;
    shown = kept;
  });
  return scroller(width > 900 ? "plot wide" : "plot", image);
}

// The note's first sentence stands above the figures, and the small print below.
function section(id, title, note, ...parts) {
  const [first, ...rest] = note.split(/(?<=\.) /);
  const node = element("section", "", element("h2", "", title), element("p", "note", first), element("div", "parts", ...parts), element("p", "note", rest.join(" ")));
  byId("figures").append(withProperties(node, { id }));
  byId("contents").append(link({ section: id }, title));
}

// A table's LaTeX and CSV, to copy or to save.
function sources(name) {
  const kinds = [["tex", "LaTeX"], ["csv", "CSV"]].map(([kind, title]) => {
    const text = tables[name][kind], save = element("button", "quiet", `Save ${name}.${kind}`);
    save.addEventListener("click", () => download(`${name}.${kind}`, text));
    const box = withProperties(element("textarea"), { value: text.replace("\ufeff", ""), readOnly: true, rows: 7, wrap: "off", ariaLabel: `${name} as ${title}` });
    return element("div", "", box, save);
  });
  return fold(`sources-${name}`, "sources", "LaTeX and CSV", kinds);
}

// One of the report's tables. `dress(title, cell, system, record)` may give a cell something other than its plain text.
function shownTable(name, className, dress, header = titlesOf(name)) {
  const rows = recordsOf(name).map((record) => titlesOf(name).map((title) => {
    const cell = record[title], system = named(record.System.text);
    if (!system) return element("span", name === "overview" ? "" : "soft", cell.text); // Of another set, or of the paper.
    return (cell.text && dress(title, cell, system, record)) || (title === "System" ? toggle(system) : cell.text);
  }));
  const node = withProperties(table(header, rows, className), { id: `table-${name}` });
  for (const cell of node.querySelectorAll("td:not(:first-child)")) cell.classList.toggle("starred", cell.textContent.endsWith("*"));
  return node;
}

const reportTable = (name, className, ...rest) => element("div", className.includes("wide") ? "wide" : "", shownTable(name, className, ...rest), sources(name));

function showVerdict() {
  const [best, second] = systems, source = figures.dream_split ? `DREAM's ${figures.dream_split} split: ` : "";
  byId("title").append(`${source}${counted(figures.questions, "question")} on ${counted(figures.dialogues, "dialogue")}`);
  const say = (...parts) => byId("verdict").append(...parts);
  say(element("b", "", best.name), ` scores ${best.record["Accuracy (%)"].text}%${best.seeds.length ? `, the mean of ${best.seeds.length} seeds` : ""}.`);
  if (best.record["Trained on"].value) say(` It has trained on the dialogues of ${best.record["Trained on"].text} of these questions.`);
  if (figures.unfinished.some(Boolean)) byId("unfinished").hidden = false;
  if (!second) return;
  const pair = comparison(best, second);
  const each = ({ name, system }) => figures.seeds.find((seeds) => seeds.system === name)?.accuracies ?? [figures.overall.systems[system].accuracy];
  say(" Its ", questionsLink({ system: best.name, against: second.name }, `lead of ${pair.lead} points over ${second.name}`),
    ` ${pair.significant ? "is unlikely to be" : "could be"} chance (${systems.length > 2 ? "corrected " : ""}p = ${pair.corrected}).`);
  if (pair.significant && Math.min(...each(best)) <= Math.max(...each(second))) say(" Yet their seeds overlap, so other seeds could reverse it.");
}

function showAccuracy() {
  const outcomes = { Ties: "tied", Cut: "truncated", Blank: "blank", "Trained on": "trained-on" };
  function dress(title, { text, value }, { name, system }) {
    if (title === "Accuracy (%)") return questionsLink({ system: name }, element("b", "", text));
    if (title === "Unseen (%)") return [text, element("small", "", ` of ${count(figures.unseen[system].count)}`)];
    if (title === "Step") return element("span", "steps", text);
    return outcomes[title] && value && questionsLink({ system: name, outcome: outcomes[title] }, text);
  }
  const notes = [
    tables.accuracy.note,
    figures.seeds.length && "Each seed is a tick in the plot.",
    "Click any accuracy for its questions.",
    systems.length > 1 && "Click a name to highlight it in every plot.",
  ];
  section("accuracy", "Accuracy", notes.filter(Boolean).join(" "), reportTable("accuracy", "", dress), plot("accuracy", "Each system's accuracy"));
}

function showSignificance() {
  const widest = Math.max(...pairs.map((each) => each.size));
  const compared = (a, b, text) => questionsLink({ system: a.name, against: b.name }, text);
  function cell(a, b) {
    if (a === b) return "";
    const pair = comparison(a, b), ahead = pair.better === a.name;
    const text = `${pair.size ? (ahead ? "+" : "−") : ""}${pair.lead}`;
    const title = `${pair.better} over ${pair.worse}: ${pair.interval}, corrected p = ${pair.corrected}`;
    const strength = pair.significant ? 0.16 + (0.3 * pair.size) / widest : 0;
    return shaded(ahead ? "accent" : "behind", strength, withProperties(compared(a, b, text), { title, className: pair.significant ? "" : "soft" }));
  }
  const matrix = () => table(
    ["Lead of the row over the column", ...systems.map(label)],
    systems.map((a) => [toggle(a), ...systems.map((b) => cell(a, b))]),
    `wide grid matrix ${systems.length > FEW ? "dense" : ""}`);
  const list = shownTable("significance", "slim pairs", (title, { text }, system, { Over }) =>
    (title === "Lead" ? compared(system, named(Over.text), text) : ["System", "Over"].includes(title) && label(named(text))));
  const notes = [
    tables.significance.note,
    "p is how often two equal systems would differ as much.",
    pairs.length > 3 && "In the grid, a lead that has a star is shaded.",
    "Click a lead to see where the two differ.",
  ];
  section("significance", "Significance", notes.filter(Boolean).join(" "),
    pairs.length > 3 ? [matrix(), fold("pairs", "wide", "Every pair's interval and p", list)] : list, element("div", "wide", sources("significance")));
}

function groupTable(key) {
  const [, ...titles] = titlesOf(key), records = recordsOf(key).slice(0, systems.length);
  const column = (title) => records.map((record) => record[title].value), all = titles.flatMap(column);
  const [low, high] = [Math.min(...all), Math.max(...all)];
  const group = (title) => groupName(key, figures[key][titles.indexOf(title)].name);
  function dress(title, { text, value }, system) {
    if (title === "System") return undefined;
    const isBest = systems.length > 1 && value === Math.max(...column(title));
    const target = questionsLink({ group: group(title), system: system.name }, element(isBest ? "b" : "span", "", text));
    return shaded("accent", (0.36 * (value - low)) / Math.max(high - low, 20), target);
  }
  const header = titles.map((title) => {
    const [, name, size] = title.match(/^(.*) \((n = .*)\)$/s);
    return questionsLink({ group: group(title) }, name, element("small", "", size));
  });
  const isWide = titles.length > 5 || (titles.length > 2 && systems.length > FEW);
  return reportTable(key, isWide ? "grid wide" : "grid", dress, [DIVISIONS[key], ...header]);
}

showVerdict();
if (tables.overview) {
  const [, first] = titlesOf("overview");
  section("overview", "Overview", `${tables.overview.note} The rest of this page is of ${first}.`,
    reportTable("overview", "slim", (title, { text }, { name }) => title === first && questionsLink({ system: name }, text)));
}
showAccuracy();
if (systems.length > 1) showSignificance();
if (tables.by_column) section("column", `By ${figures.group_by}`, `${tables.by_column.note} Darker is higher.`, groupTable("by_column"));
if (tables.by_type) {
  section("types", "Question type", `${tables.by_type.note} Darker is higher.`, groupTable("by_type"), plot("by_type", "Accuracy by question type"));
}
section("length", "Dialogue length", `${tables.by_turns.note} Darker is higher.`, groupTable("by_turns"), plot("by_turns", "Accuracy by number of turns"));
section("speakers", "Speakers and distractors", `Accuracy (%) with and without each. A target speaker is the one whom the question mentions. A confusing distractor: ${tables.by_distractor.note.replace(/^.*?\. A/, "a")}`, groupTable("by_target"), groupTable("by_distractor"));
if (tables.calibration) {
  section("calibration", "Calibration",
    `${tables.calibration.note} A system on the dashed line is right as often as it is confident. The plot leaves out bins of under ten answers.`,
    reportTable("calibration", "", (title, { text }, { name }) => title === "Accuracy (%)" && questionsLink({ system: name }, text)),
    plot("calibration", "Accuracy against confidence"));
}
if (plots["curves.svg"]) {
  section("training", "Training", `From each run's log, with a line for each seed. ${tables.speed?.note ?? ""}`, plot("curves", "Training curves"),
    tables.speed ? reportTable("speed", "slim", () => undefined) : []);
}
byId("contents").append(link({ section: "questions" }, "Questions"), withProperties(link({ highlight: [] }, "Clear highlights"), { id: "unmark" }));
renderers.push(() => (byId("unmark").hidden = !view.highlight.length));
