// The question browser: its filters, the counts of two systems' outcomes, and the list.
const PAGE = 20;
// No phrase matches across a null, so each lies in one piece of a card, where it can be marked.
const spoken = dialogues.map((each) => each.turns.map((turn) => turn.join(": \0")).join("\0"));
const asked = questions.map((each, n) => [questionId(n), each.text, ...each.options].join("\0"));
const WORDS = ["right", "wrong"];
// Each is an outcome's name in the address, the list of a system's that has it, and its title.
const FLAGS = [
  ["tied", "ties", "had a tie"],
  ["truncated", "truncated", "read a cut dialogue"],
  ["blank", "blank", "gave no answer"],
  ["trained-on", "trained_on", "has trained on the dialogue"],
];
let found = [], picked = [], search = [];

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
  const among = b ? [a, b] : systems, which = b ? " (of the two)" : a ? ` (of all ${systems.length})` : "";
  if (among.length > 1) {
    outcomes.push(
      ["some-wrong", `Some system is wrong${which}`, (n) => among.some((each) => !isRight(each, n))],
      ["all-wrong", `Every system is wrong${which}`, (n) => among.every((each) => !isRight(each, n))],
      ["disagree", `Systems disagree${which}`, (n) => among.some((each) => each.chosen[n] !== among[0].chosen[n])]);
  }
  for (const [key, flag, what] of FLAGS) {
    const held = new Set((a ? [a] : systems).filter((each) => figures[flag][each.system] !== null).flatMap((each) => each[flag]));
    if (held.size) outcomes.push([key, `${one ?? "Some system"} ${what}`, (n) => held.has(n)]);
  }
  return new Map(outcomes.map(([key, title, test]) => [key, { title, test }]));
}

function countsTable(a, b, outcomes, places) {
  function cell(key) {
    const { title, test } = outcomes.get(key), isOn = view.outcome === key;
    const target = link({ outcome: isOn ? "" : key, question: "" }, count(places.filter(test).length));
    target.setAttribute("aria-current", isOn);
    return element("td", "cell", withProperties(target, { title, id: `count-${key}` }));
  }
  const heading = (system, word) => element("span", "", label(system), " is ", element("b", word, word));
  if (!b) return table(["", ...WORDS.map((word) => heading(a, word))], [["", ...WORDS.map(cell)]], "counts");
  return table(["", ...WORDS.map((word) => heading(b, word))],
    WORDS.map((first) => [heading(a, first), ...WORDS.map((second) => cell(`${first}-${second}`))]), "counts");
}

function remarks(a, b) {
  const pair = a && b && comparison(a, b);
  const corrected = pairs.length > 1 ? `, or ${pair?.corrected} corrected for ${pairs.length} pairs` : "";
  return [
    pair && `Over all questions, ${pair.better} leads by ${pair.lead} points (${pair.interval}). ` +
      `That ${pair.significant ? "is unlikely to be" : "could be"} chance: p = ${pair.p}${corrected}.`,
    picked.some((each) => each.seeds?.length) && "Here a system with seeds answers by their vote, so its counts can differ from its mean accuracy.",
    view.group.startsWith(DIVISIONS.by_type) && "A question is listed if any annotator gave it this type, so there can be more than the table's n.",
  ].filter(Boolean).map((text) => element("p", "", text));
}

// Adds the found questions from one place up to another, before or after those that are shown.
function addCards(side, from, to) {
  const cards = found.slice(from, to).map((n) => card(n, picked, search)), shown = history.state.cards ?? [from, to];
  byId("list")[side](...cards);
  keep({ cards: [Math.min(from, shown[0]), Math.max(to, shown[1])] });
  byId("earlier").hidden = !history.state.cards[0];
  byId("more").hidden = history.state.cards[1] >= found.length;
  return cards;
}

function readOn(node) {
  focusOn(node);
  node.scrollIntoView({ block: "nearest" });
}

function renderQuestions() {
  const a = named(view.system) ?? (systems.length === 1 ? systems[0] : undefined), b = a && named(view.against);
  const outcomes = outcomesFor(a, b), group = groups.get(view.group);
  search = searchFor(view.search);
  const places = [...questions.keys()].filter((n) => (!group || group.has(n)) &&
    search.every((term) => term.test(asked[n]) || term.test(spoken[questions[n].dialogue])));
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
  // A new list opens at the card that was being read, if it still has it.
  const read = Math.max(0, found.findIndex((n) => cardId(n) === history.state.place?.id));
  addCards("append", ...(history.state.cards ?? [read, read + PAGE]));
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
// From one question's own view, the whole list opens around it.
const onlyCard = () => (view.question && found.length ? { place: placeOf(byId(cardId(found[0]))) } : {});
withProperties(byId("clear"), { changes: NO_FILTERS, state: onlyCard });
byId("save").addEventListener("click", () => saveCsv(found, picked));
byId("more").addEventListener("click", () => {
  const [, to] = history.state.cards;
  readOn(addCards("append", to, to + PAGE)[0]);
});
byId("earlier").addEventListener("click", () => {
  const [from] = history.state.cards;
  readOn(addCards("prepend", Math.max(0, from - PAGE), from).at(-1));
});
renderers.push(renderQuestions);
arrive();
