// The question browser: its filters, the counts of two systems' outcomes, and the list.
const PAGE = 20;
const searchable = (text) => text.toLowerCase().replaceAll("’", "'");
const spoken = dialogues.map((each) => searchable(each.turns.map((turn) => turn.join(": ")).join(" ")));
const asked = questions.map((each, n) => searchable([questionId(n), each.text, ...each.options].join(" ")));
const WORDS = ["right", "wrong"];
let found = [], picked = [];

// Each outcome's title and test, by its name in the address. Systems `a` and `b` may be missing.
function outcomesFor(a, b) {
  const is = (system, word, n) => isRight(system, n) === (word === "right");
  // A menu would cut off long names before it said who is right.
  const [one, other] = [a, b].some((each) => each && isLong(each)) ? [b ? "The first" : "It", "the second"] : [a?.name, b?.name];
  const outcomes = [["", "Any outcome", () => true]];
  for (const first of a ? WORDS : []) {
    for (const second of b ? WORDS : []) {
      outcomes.push([`${first}-${second}`, `${one} is ${first}, ${other} is ${second}`, (n) => is(a, first, n) && is(b, second, n)]);
    }
  }
  for (const word of a ? WORDS : []) outcomes.push([word, `${one} is ${word}`, (n) => is(a, word, n)]);
  if (systems.length > 1) {
    outcomes.push(
      ["some-wrong", "Some system is wrong", (n) => systems.some((each) => !isRight(each, n))],
      ["all-wrong", "Every system is wrong", (n) => systems.every((each) => !isRight(each, n))],
      ["disagree", "Systems disagree", (n) => systems.some((each) => each.chosen[n] !== systems[0].chosen[n])]);
  }
  const cut = new Set((a ? [a] : systems).flatMap((each) => each.truncated));
  if (cut.size) outcomes.push(["truncated", `${one ?? "Some system"} read a cut dialogue`, (n) => cut.has(n)]);
  return new Map(outcomes.map(([key, title, test]) => [key, { title, test }]));
}

function countsTable(a, b, outcomes, places) {
  function cell(key) {
    const { title, test } = outcomes.get(key), isOn = view.outcome === key;
    const target = link({ outcome: isOn ? "" : key, question: "" }, count(places.filter(test).length));
    target.setAttribute("aria-current", isOn);
    return element("td", "cell", withProperties(target, { title }));
  }
  const heading = (system, word) => element("span", "", label(system), " is ", element("b", word, word));
  if (!b) return table(WORDS.map((word) => heading(a, word)), [WORDS.map(cell)], "counts");
  return table(["", ...WORDS.map((word) => heading(b, word))],
    WORDS.map((first) => [heading(a, first), ...WORDS.map((second) => cell(`${first}-${second}`))]), "counts");
}

function remarks(a, b) {
  const pair = a && b && comparison(a, b);
  const corrected = figures.comparisons.length > 1 ? `, or ${pValue(pair?.p_corrected ?? 1)} corrected for ${figures.comparisons.length} pairs` : "";
  return [
    pair && `Over all questions, ${pair.better} leads by ${percent(pair.difference)} points (${range(pair.interval)}). ` +
      `That ${isClear(pair) ? "is unlikely to be" : "could be"} chance: ${pEquals(pair.p_value)}${corrected}.`,
    picked.some((each) => each.seeds?.length) && "Here a system with seeds answers by their vote, so its counts can differ from its mean accuracy.",
    view.group.startsWith(DIVISIONS.by_type) && "A question is listed if any annotator gave it this type, so there can be more than the table's n.",
  ].filter(Boolean).map((text) => element("p", "", text));
}

function showCards(upTo) {
  const list = byId("list");
  list.append(...found.slice(list.childElementCount, upTo).map((n) => card(n, picked)));
  byId("more").hidden = list.childElementCount === found.length;
}

function renderQuestions() {
  const a = named(view.system) ?? (systems.length === 1 ? systems[0] : undefined), b = a && named(view.against);
  const outcomes = outcomesFor(a, b), group = groups.get(view.group), terms = searchable(view.search).split(/\s+/);
  const places = [...questions.keys()].filter((n) => (!group || group.has(n)) &&
    terms.every((term) => asked[n].includes(term) || spoken[questions[n].dialogue].includes(term)));
  const outcome = outcomes.has(view.outcome) ? view.outcome : "";
  found = places.filter((n) => outcomes.get(outcome).test(n) && (!view.question || questionId(n) === view.question));
  picked = [a, b].filter(Boolean);

  const understood = { group, system: named(view.system), against: b, outcome, question: found.length };
  byId("unknown").replaceChildren(...Object.keys(understood).filter((key) => view[key] && !understood[key]).map((key) =>
    element("p", "", `This report has nothing for the address's ${key} “${view[key]}”.`)));
  byId("outcome").replaceChildren(...[...outcomes].map(([key, { title }]) => new Option(title, key)));
  const values = { search: view.search, group: group ? view.group : "", system: a?.name ?? "", against: b?.name ?? "", outcome };
  for (const [key, value] of Object.entries(values)) if (byId(key).value !== value) byId(key).value = value;
  byId("against").disabled = !a;
  byId("compared").replaceChildren(a && !view.question ? countsTable(a, b, outcomes, places) : "", element("div", "note", view.question ? [] : remarks(a, b)));
  byId("count").textContent = `${count(found.length)} of ${counted(questions.length, "question")}`;
  byId("clear").hidden = FILTERS.every((key) => !view[key]);
  byId("save").disabled = !found.length;
  byId("list").replaceChildren();
  showCards(history.state?.cards ?? PAGE);
}

for (const [id, none] of [["system", "Choose a system"], ["against", "Compare with…"]]) {
  const options = systems.flatMap((each) => [new Option(each.name, each.name), ...each.seeds.map((seed) => new Option(`\u2003${seed.name}`, seed.name))]);
  byId(id).append(...(id === "system" && systems.length === 1 ? [] : [new Option(none, "")]), ...options);
  byId(id).hidden = systemsAndSeeds.length === 1;
}
byId("group").append(new Option("All questions", ""), ...[...groups.keys()].map((name) => new Option(name, name)));
for (const key of ["search", "group", "system", "against", "outcome"]) {
  byId(key).addEventListener("input", () => {
    const next = { ...view, [key]: byId(key).value, system: byId("system").value, question: "", section: "questions" };
    if (!next.system) next.against = "";
    if (!outcomesFor(named(next.system), named(next.against)).has(next.outcome)) next.outcome = "";
    go(next, { typing: key === "search" });
  });
}
byId("clear").changes = NO_FILTERS;
byId("save").addEventListener("click", () => saveCsv(found, picked));
byId("more").addEventListener("click", () => {
  history.replaceState({ ...history.state, cards: byId("list").childElementCount + PAGE }, "");
  showCards(history.state.cards);
});
renderers.push(renderQuestions);
arrive();
