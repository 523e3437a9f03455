"use strict";
// Everything from the data enters the page through append(), as text and never as markup.
const { figures, colours, plots, dialogues, questions } = JSON.parse(document.getElementById("data").textContent);
const names = figures.names;
const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat());
  return node;
}

const percent = (x) => (100 * x).toFixed(1);
const range = ([low, high]) => `${percent(low)} to ${percent(high)}`;
const count = (n) => n.toLocaleString("en");
const pValue = (p) => (p < 0.001 ? "< 0.001" : p.toFixed(3));

function system(name) {
  const dot = element("span", "dot");
  dot.style.background = colours[names.indexOf(name)];
  return element("span", "", dot, name);
}

function table(header, rows, className = "") {
  const row = (tag, cells) => element("tr", "", cells.map((cell) => element(tag, "", cell)));
  const body = element("tbody", "", rows.map((cells) => row("td", cells)));
  return element("div", `scroll ${className}`, element("table", "", element("thead", "", row("th", header)), body));
}

function plot(name, description) {
  if (!plots[`${name}.svg`]) return [];
  return Object.assign(element("img"), { src: `data:image/svg+xml;base64,${plots[`${name}.svg`]}`, alt: description });
}

function link(id, title) {
  byId("contents").append(Object.assign(element("a", "", title), { href: `#${id}` }));
}

function section(id, title, note, ...parts) {
  const node = element("section", "", element("h2", "", title), element("p", "note", note), element("div", "parts", ...parts));
  byId("figures").append(Object.assign(node, { id }));
  link(id, title);
}

function groupTable(title, groups, published = {}) {
  const rows = groups.map((group) => {
    const best = Math.max(...group.systems.map((each) => each.accuracy));
    const cells = group.systems.map((each) =>
      Object.assign(element(each.accuracy === best ? "b" : "span", "", percent(each.accuracy)), { title: range(each.interval) }));
    return [group.name, count(Math.round(group.count)), ...cells, ...Object.values(published).map((row) => percent(row[group.name]))];
  });
  const header = [title, "Questions", ...names.map(system), ...Object.keys(published).map((name) => `${name} (paper)`)];
  return table(header, rows, header.length > 5 ? "wide" : "");
}

function showFigures() {
  const overall = names.map((name, n) => ({ name, cut: figures.truncated[n], ...figures.overall.systems[n] }));
  overall.sort((a, b) => b.accuracy - a.accuracy);
  const [best] = overall, [lead] = figures.comparisons;
  const source = figures.dream_split ? `DREAM's ${figures.dream_split} split: ` : "";
  byId("title").append(`${source}${count(figures.questions)} questions on ${count(figures.dialogues)} dialogues`);
  byId("verdict").append(element("b", "", best.name), ` scores ${percent(best.accuracy)}%.`);
  if (lead) {
    const verdict = lead.p_value < 0.05 ? "is unlikely to be chance" : "could be chance";
    byId("verdict").append(` Its lead of ${percent(lead.difference)} points over ${lead.worse} ${verdict} (p ${lead.p_value < 0.001 ? "" : "= "}${pValue(lead.p_value)}).`);
  }

  const columns = figures.truncated.some(Boolean) ? 4 : 3;
  section("accuracy", "Accuracy", "Intervals are 95%, and allow for questions that share a dialogue.",
    table(["System", "Accuracy (%)", "Interval", "Truncated"].slice(0, columns), overall.map((each) =>
      [system(each.name), element("b", "", percent(each.accuracy)), range(each.interval), count(each.cut)].slice(0, columns))),
    plot("accuracy", "Each system's accuracy"));
  if (lead) {
    section("significance", "Significance",
      "Paired on the same questions, resampling whole dialogues. The p-values are two-sided, and are not corrected for the number of pairs.",
      table(["Pair", "Lead", "Interval", "p"], figures.comparisons.map((each) =>
        [element("span", "pair", system(each.better), " over ", system(each.worse)), percent(each.difference), range(each.interval),
          element(each.p_value < 0.05 ? "b" : "span", "", pValue(each.p_value))]), "slim"));
  }
  if (figures.by_type.length) {
    section("types", "Question type", "On the annotated questions, pooling the annotators. A question can have several types.",
      plot("by_type", "Accuracy by question type"), groupTable("Type", figures.by_type, figures.paper_by_type));
  }
  section("length", "Dialogue length", "Accuracy (%) by the number of turns.",
    plot("by_turns", "Accuracy by number of turns"), groupTable("Turns", figures.by_turns));
  section("speakers", "Speakers and distractors",
    `A target speaker is the one speaker whom the question mentions. A confusing distractor: ${figures.distractor_definition}`,
    groupTable("Target speaker", figures.by_target), groupTable("Confusing distractor", figures.by_distractor));
  const calibrated = Object.entries(figures.calibration);
  if (calibrated.length) {
    section("calibration", "Calibration",
      "A system on the dashed line is right as often as it is confident. The error is the mean gap over ten bins; the plot omits bins of under ten questions.",
      table(["System", "Mean confidence (%)", "Error (points)"], calibrated.map(([name, each]) =>
        [system(name), percent(each.confidence), percent(each.error)])),
      plot("calibration", "Accuracy against confidence"));
  }
  if (figures.seeds.length) {
    section("seeds", "Seeds", "Runs that differ only by their seed.",
      table(["Runs", "Each (%)", "Mean", "Standard deviation"], figures.seeds.map((each) =>
        [each.names.join(", "), each.accuracies.map(percent).join(", "), percent(each.mean), percent(each.deviation)])));
  }
  if (plots["curves.svg"]) section("training", "Training", "From each run folder's log.", plot("curves", "Training curves"));
  link("questions", "Questions");
}

function card(question) {
  const dialogue = dialogues[question.dialogue];
  const tags = [`Dialogue ${dialogue.id}, question ${question.index + 1}`, ...question.types];
  if (question.truncated) tags.push("A system read only part of the dialogue");
  const turns = dialogue.turns.map(([speaker, text]) =>
    element("p", speaker === question.target ? "target" : "", speaker ? element("b", "", `${speaker}: `) : [], text));
  const options = question.options.map((text, option) => {
    const isAnswer = option === question.label;
    const words = question.windows[option].flatMap(([matches, run]) => [matches ? element("mark", "", run) : run, " "]);
    const scores = names.map((name, n) =>
      element("span", question.chosen[n] === option ? "chosen" : "", `${name} ${question.scores[n][option].toFixed(2)}`));
    return element("div", isAnswer ? "option answer" : "option", element("p", "", isAnswer ? `✓ ${text}` : text),
      element("p", "window", words), element("div", "scores", scores));
  });
  return element("article", "", element("div", "tags", tags.map((tag) => element("span", "", tag))),
    element("div", "dialogue", turns), element("div", "", element("h3", "", question.text), options));
}

function showBrowser() {
  const wrong = (question) => (chosen) => chosen !== question.label;
  const outcomes = [
    ["Any outcome", () => true],
    ["Some system is wrong", (q) => q.chosen.some(wrong(q))],
    ["Every system is wrong", (q) => q.chosen.every(wrong(q))],
    ["Systems disagree", (q) => new Set(q.chosen).size > 1],
    ...names.map((name, n) => [`${name} is wrong`, (q) => q.chosen[n] !== q.label]),
  ];
  byId("outcome").append(...outcomes.map(([title]) => new Option(title)));
  byId("type").append(new Option("Any type", ""), ...figures.by_type.map((group) => new Option(group.name)));
  byId("type").hidden = !figures.by_type.length;

  const spoken = dialogues.map((each) => `${each.id} ${each.turns.map((turn) => turn.join(": ")).join(" ")}`.toLowerCase());
  const asked = questions.map((each) => [each.text, ...each.options].join(" ").toLowerCase());
  let found = [];
  function showMore() {
    const shown = byId("list").childElementCount;
    byId("list").append(...found.slice(shown, shown + 20).map(card));
    byId("more").hidden = byId("list").childElementCount === found.length;
  }
  function filter() {
    const terms = byId("search").value.toLowerCase().replaceAll("’", "'").split(/\s+/);
    const [, hasOutcome] = outcomes[byId("outcome").selectedIndex], type = byId("type").value;
    found = questions.filter((each, n) => hasOutcome(each) && (!type || each.types.includes(type)) &&
      terms.every((term) => asked[n].includes(term) || spoken[each.dialogue].includes(term)));
    byId("count").textContent = `${count(found.length)} of ${count(questions.length)}`;
    byId("list").replaceChildren();
    showMore();
  }
  for (const id of ["search", "outcome", "type"]) byId(id).addEventListener("input", filter);
  byId("more").addEventListener("click", showMore);
  filter();
}

showFigures();
showBrowser();
