// One question as a card on the page, and many as a CSV file. A question is known by its place, n.
const questionId = (n) => `${dialogues[questions[n].dialogue].id}/${questions[n].index + 1}`;
const cardId = (n) => `card-${n}`;
const isRight = (system, n) => system.chosen[n] === questions[n].label;
const letter = (option) => (option === null ? "" : option < 26 ? String.fromCharCode(65 + option) : String(option + 1));
const typesOf = (n) => Object.keys(members.by_type).filter((name) => groups.get(groupName("by_type", name)).has(n));

function answerTable(n, shown) {
  const { options } = questions[n];
  return table(["", ...options.map((_, option) => letter(option))], shown.map((system) => {
    const right = system.seeds?.filter((seed) => isRight(seed, n)).length;
    const notes = [system.seeds?.length && `${right} of ${system.seeds.length} seeds right`, system.ties.includes(n) && "tied", system.truncated.includes(n) && "dialogue cut", system.blank.includes(n) && "no answer"];
    return [[label(system), " ", element("small", "", notes.filter(Boolean).join(", "))], ...system.values[n].map((value, option) => element("span",
      system.chosen[n] === option ? `value ${isRight(system, n) ? "right" : "wrong"}` : "value",
      value === null ? "–" : system.probabilities ? `${Math.round(100 * value)}%` : value.toFixed(2)))];
  }), "answers");
}

// Each turn, shaded by its part in the choice of `explained`, if a system has evidence. None is ever clipped.
function dialogueOf(n, explained, marked) {
  const isTie = explained && (explained.seeds?.length ? explained.seeds : [explained]).every((each) => each.ties.includes(n));
  const evidence = isTie ? undefined : explained?.evidence[n], most = Math.max(1e-9, ...(evidence ?? []).map(Math.abs));
  const deciding = evidence?.findIndex((effect) => effect > 0 && effect === Math.max(...evidence));
  const turns = dialogues[questions[n].dialogue].turns.map(([speaker, text], turn) => {
    const node = element("p", speaker && speaker === questions[n].target ? "target" : "", speaker ? element("b", "", marked(`${speaker}: `)) : [], marked(text));
    if (!evidence) return node;
    const effect = evidence[turn];
    node.prepend(element("small", "effect", `${effect <= -0.005 ? "−" : "+"}${Math.abs(effect).toFixed(2)}`));
    node.classList.toggle("deciding", turn === deciding);
    return tinted(node, effect < 0 ? "behind" : "accent", (0.3 * Math.abs(effect)) / most);
  });
  const key = () => element("span", "key", tinted(element("span", "", "adds to its lead"), "accent", 0.3), " ", tinted(element("span", "", "takes from it"), "behind", 0.3));
  const verdict = isTie ? [" by lot: it was a tie, so no turn decided it."] : [deciding >= 0 ? `, most of all for turn ${deciding + 1}, in the box. ` : ", and no single turn decided it. ", key()];
  const caption = explained ? element("p", "note", label(explained), ` chose ${letter(explained.chosen[n])}`, verdict) : [];
  return element("div", "", caption, element("div", "dialogue", turns));
}

// `picked` come first. With many systems, the others wait behind a button.
function card(n, picked, search) {
  const question = questions[n], dialogue = dialogues[question.dialogue], marked = (text) => withHits(text, search);
  const self = link({ ...NO_FILTERS, system: view.system, against: view.against, question: questionId(n), section: "questions" },
    "Dialogue ", marked(dialogue.id), `, question ${question.index + 1}`);
  const tags = typesOf(n);
  if (systems.length > 2) tags.push(`${systems.filter((each) => isRight(each, n)).length} of ${systems.length} systems right`);
  const options = question.options.map((text, option) => {
    const isAnswer = option === question.label;
    return element("div", isAnswer ? "option answer" : "option", element("b", "", letter(option)), element("p", "", marked(text), isAnswer ? " ✓" : ""));
  });
  const all = [...new Set([...picked, ...systems])];
  const first = systems.length <= FEW || opened.has(cardId(n)) ? all : picked.length ? picked : all.slice(0, 3);
  const scores = element("div", "", answerTable(n, first));
  if (first.length < all.length) {
    const more = element("button", "quiet", `Show all ${systems.length} systems`);
    more.addEventListener("click", () => {
      opened.add(cardId(n));
      keep({});
      scores.replaceChildren(answerTable(n, all));
      focusOn(scores);
    });
    scores.append(more);
  }
  const explained = (picked.length ? picked : systems).find((each) => each.evidence[n]);
  return withProperties(element("article", "", element("div", "tags", self, tags.map((tag) => element("span", "", tag))),
    dialogueOf(n, explained, marked), element("div", "asked", element("h3", "", marked(question.text)), options, scores)), { id: cardId(n) });
}

// Text that a spreadsheet would run, or take for a number or a date, gains an apostrophe.
const NOT_TAKEN_AS_TEXT = new RegExp(`^(?:${notTakenAsText})`, "i");
const csvCell = (value) => (typeof value === "number" ? value : `"${NOT_TAKEN_AS_TEXT.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`);

function saveCsv(found, picked) {
  const shown = [...new Set([...picked, ...systems])];
  const options = [...Array(questions.reduce((most, each) => Math.max(most, each.options.length), 0)).keys()];
  const columns = [
    ["dialogue_id", (n) => dialogues[questions[n].dialogue].id],
    ["question_number", (n) => questions[n].index + 1],
    ["dialogue", (n) => dialogues[questions[n].dialogue].turns.map((turn) => turn.filter(Boolean).join(": ")).join("\n")],
    ["question", (n) => questions[n].text],
    ...options.map((option) => [`option ${letter(option)}`, (n) => questions[n].options[option] ?? ""]),
    ["answer", (n) => letter(questions[n].label)],
    ["types", (n) => typesOf(n).join(", ")],
    ...shown.flatMap((system) => [
      [`${system.name}: choice`, (n) => letter(system.chosen[n])],
      [`${system.name}: right`, (n) => Number(isRight(system, n))],
      ...options.map((option) =>
        [`${system.name}: ${system.probabilities ? "probability" : "score"} ${letter(option)}`, (n) => system.values[n][option] ?? ""]),
    ]),
  ];
  const rows = [columns.map(([title]) => title), ...found.map((n) => columns.map(([, value]) => value(n)))];
  // The byte-order mark tells Excel that this is UTF-8.
  download("questions.csv", `\ufeff${rows.map((row) => `${row.map(csvCell).join(",")}\r\n`).join("")}`);
}
