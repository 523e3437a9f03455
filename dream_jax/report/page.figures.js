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

function section(id, title, note, ...parts) {
  const node = element("section", "", element("h2", "", title), element("p", "note", note), element("div", "parts", ...parts));
  byId("figures").append(withProperties(node, { id }));
  byId("contents").append(link({ section: id }, title));
}

// Leaves out the columns that no row fills.
function systemTable(header, rows, className) {
  const filled = (cells) => cells.filter((_, n) => rows.some((row) => row[n] !== ""));
  return table(filled(header), rows.map(filled), className);
}

function showVerdict() {
  const [best, second] = systems, source = figures.dream_split ? `DREAM's ${figures.dream_split} split: ` : "";
  byId("title").append(`${source}${counted(figures.questions, "question")} on ${counted(figures.dialogues, "dialogue")}`);
  const say = (...parts) => byId("verdict").append(...parts);
  say(element("b", "", best.name), ` scores ${percent(best.accuracy)}%${best.spread ? `, the mean of ${best.seeds.length} seeds` : ""}.`);
  if (figures.unfinished.some(Boolean)) byId("unfinished").hidden = false;
  if (!second) return;
  const lead = comparison(best, second), each = (system) => system.spread?.accuracies ?? [system.accuracy];
  say(" Its ", questionsLink({ system: best.name, against: second.name }, `lead of ${percent(lead.difference)} points over ${second.name}`),
    ` ${lead.significant ? "is unlikely to be" : "could be"} chance (${systems.length > 2 ? "corrected " : ""}${pEquals(lead.p_corrected)}).`);
  if (lead.significant && Math.min(...each(best)) <= Math.max(...each(second))) say(" Yet their seeds overlap, so other seeds could reverse it.");
}

function showAccuracy() {
  const listed = (system, outcome) => (system[outcome].length ? questionsLink({ system: system.name, outcome }, count(system[outcome].length)) : "");
  const steps = (all) => (all.length ? element("span", "steps", new Set(all).size > 1 ? all.join(", ") : all[0]) : "");
  const unseen = (part) => (part ? [percent(part.accuracy), element("small", "", ` of ${count(part.count)}`)] : "");
  const rows = systems.map((each) => [
    toggle(each),
    questionsLink({ system: each.name }, element("b", "", percent(each.accuracy))),
    each.spread ? withProperties(element("span", "", `± ${percent(each.spread.deviation)}`), { title: each.spread.accuracies.map(percent).join(", ") }) : "",
    each.seeds.length || "",
    range(each.interval),
    unseen(figures.unseen[each.system]),
    steps(figures.steps[each.system]),
    listed(each, "tied"),
    listed(each, "truncated"),
  ]);
  const notes = [
    "Intervals are 95%, and allow for questions that share a dialogue.",
    figures.seeds.length && "Runs that differ only by seed are one system, shown by their mean, and the spread is their standard deviation. Each seed is a tick in the plot.",
    figures.unseen.some(Boolean) && "Unseen is the accuracy on the questions whose dialogue does not recur in the training split.",
    figures.steps.flat().length && "Step is the checkpoint that was scored.",
    figures.ties.some(Boolean) && "Ties counts the questions on which options shared the top score.",
    figures.truncated.some(Boolean) && "Cut counts the questions whose dialogue was too long to read whole.",
    "Click any accuracy for its questions.",
    systems.length > 1 && "Click a name to highlight it in every plot.",
  ];
  section("accuracy", "Accuracy", notes.filter(Boolean).join(" "),
    systemTable(["System", "Accuracy (%)", "Spread", "Seeds", "Interval", "Unseen (%)", "Step", "Ties", "Cut"], rows), plot("accuracy", "Each system's accuracy"));
}

function showSignificance() {
  const pairs = figures.comparisons, widest = Math.max(...pairs.map((each) => each.difference));
  const compared = (a, b, text) => questionsLink({ system: a.name, against: b.name }, text);
  function cell(a, b) {
    if (a === b) return "";
    const pair = comparison(a, b), ahead = pair.better === a.name;
    const text = `${pair.difference ? (ahead ? "+" : "−") : ""}${percent(pair.difference)}`;
    const title = `${pair.better} over ${pair.worse}: ${range(pair.interval)}, corrected ${pEquals(pair.p_corrected)}`;
    const strength = pair.significant ? 0.16 + (0.3 * pair.difference) / widest : 0;
    return shaded(ahead ? "accent" : "behind", strength, withProperties(compared(a, b, text), { title, className: pair.significant ? "" : "soft" }));
  }
  const matrix = () => table(
    ["Lead of the row over the column", ...systems.map(label)],
    systems.map((a) => [toggle(a), ...systems.map((b) => cell(a, b))]),
    `wide grid matrix ${systems.length > FEW ? "dense" : ""}`);
  const list = systemTable(["System", "Over", "Lead", "Interval", "p", "Corrected p"], pairs.map((each) => {
    const [a, b] = [each.better, each.worse].map(named), p = (value) => element(each.significant ? "b" : "span", "", pValue(value));
    return [label(a), label(b), compared(a, b, percent(each.difference)), range(each.interval),
      ...(pairs.length > 1 ? [pValue(each.p_value), p(each.p_corrected)] : [p(each.p_value), ""])];
  }), "slim pairs");
  const notes = [
    "A lead is in points of accuracy, and p is how often two equal systems would differ as much.",
    pairs.length > 1 && `Trying ${pairs.length} pairs makes a fluke likelier, so p is corrected for that by Holm's method.`,
    pairs.length > 3 && "A shaded lead is unlikely to be chance: its corrected p is under 0.05.",
    figures.seeds.length && "The test allows for the choice of questions, not of seeds.",
    "Click a lead to see where the two differ.",
  ];
  section("significance", "Significance", notes.filter(Boolean).join(" "),
    pairs.length > 3 ? [matrix(), element("details", "wide", element("summary", "", "Every pair's interval and p"), list)] : list);
}

function groupTable(key, published = {}) {
  const columns = figures[key], all = columns.flatMap((group) => group.systems.map((each) => each.accuracy));
  const [low, high] = [Math.min(...all), Math.max(...all)];
  const rows = systems.map((system) => [toggle(system), ...columns.map((group) => {
    const { accuracy, interval } = group.systems[system.system];
    const isBest = systems.length > 1 && group.systems.every((other) => other.accuracy <= accuracy);
    const target = questionsLink({ group: groupName(key, group.name), system: system.name }, element(isBest ? "b" : "span", "", percent(accuracy)));
    return shaded("accent", (0.36 * (accuracy - low)) / Math.max(high - low, 0.2), withProperties(target, { title: range(interval) }));
  })]);
  for (const [name, row] of Object.entries(published)) {
    rows.push([`${name} (paper)`, ...columns.map((group) => percent(row[group.name]))].map((text) => element("span", "soft", text)));
  }
  const header = columns.map((group) =>
    questionsLink({ group: groupName(key, group.name) }, group.name, element("small", "", `n = ${count(Math.round(group.count))}`)));
  return table([DIVISIONS[key], ...header], rows, columns.length > 5 || (columns.length > 2 && systems.length > FEW) ? "grid wide" : "grid");
}

function showCalibration() {
  const rows = systems.filter((each) => each.probabilities).map((each) => {
    const { confidence, error } = figures.calibration[each.name];
    return [toggle(each), percent(confidence), questionsLink({ system: each.name }, percent(each.accuracy)), percent(error)];
  });
  if (!rows.length) return;
  section("calibration", "Calibration",
    "Confidence is the probability of the chosen option. A system on the dashed line is right as often as it is confident. " +
    "The error is the mean gap over ten bins of confidence; the plot leaves out bins of under ten answers.",
    table(["System", "Confidence (%)", "Accuracy (%)", "Error (points)"], rows), plot("calibration", "Accuracy against confidence"));
}

function showTraining() {
  const columns = [
    ["epoch", "Epochs", (x) => x.toFixed(1)],
    ["tokens_per_second", "Tokens per second", (x) => count(Math.round(x))],
    ["fill", "Fill (%)", percent],
    ["mfu", "MFU (%)", percent],
    ["memory_gib", "Peak memory (GiB)", (x) => x.toFixed(1)],
  ];
  const rows = systems.filter((each) => Object.hasOwn(figures.speed, each.name)).map((each) =>
    [toggle(each), ...columns.map(([key, , shown]) => (key in figures.speed[each.name] ? shown(figures.speed[each.name][key]) : ""))]);
  const note = rows.length ? " Speeds are medians over the steps. Fill is the share of a batch that is not padding, and MFU the share of the device's peak arithmetic." : "";
  section("training", "Training", `From each run's log, with a line for each seed.${note}`, plot("curves", "Training curves"),
    rows.length ? systemTable(["System", ...columns.map(([, title]) => title)], rows, "slim") : []);
}

showVerdict();
showAccuracy();
if (systems.length > 1) showSignificance();
if (figures.by_type.length) {
  section("types", "Question type", "Accuracy (%) on the annotated questions, pooling the annotators. A question can have several types. Darker is higher.",
    groupTable("by_type", figures.paper_by_type), plot("by_type", "Accuracy by question type"));
}
section("length", "Dialogue length", "Accuracy (%) by the number of turns. Darker is higher.",
  groupTable("by_turns"), plot("by_turns", "Accuracy by number of turns"));
section("speakers", "Speakers and distractors",
  `A target speaker is the one speaker whom the question mentions. A question has a confusing distractor if ` +
    figures.distractor_definition.replace(/^./, (first) => first.toLowerCase()),
  groupTable("by_target"), groupTable("by_distractor"));
showCalibration();
if (plots["curves.svg"]) showTraining();
byId("contents").append(link({ section: "questions" }, "Questions"), withProperties(link({ highlight: [] }, "Clear highlights"), { id: "unmark" }));
renderers.push(() => (byId("unmark").hidden = !view.highlight.length));
