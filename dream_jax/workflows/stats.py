"""The paper's Tables 2, 4, 5 and 6 for any data set, and its duplicates."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from dream_jax.data import sources
from dream_jax.data.types import Annotations, Question, data_hash
from dream_jax.data.words import plain_words
from dream_jax.evaluation import paper
from dream_jax.evaluation.tables import Table
from dream_jax.storage import files

FORMAT_VERSION = 1

_TOKEN = re.compile(r"\d+(?:[:.,]\d+)+|\w+(?=n't)|n't|'\w+|\w+(?:-\w+)*|\.+|\S")

DEFINITIONS = (
    "A token is a word, a clitic ('s, n't), a number or a punctuation mark. A dialogue's length "
    "counts its speaker labels, and the vocabulary is in lower case.",
    "An answer is extractive if its words stand together, in order, in the dialogue.",
    f"A confusing distractor: {paper.CONFUSING_DEFINITION}",
    "Duplicates have the same words, whatever their case, punctuation or order of options.",
)


def _overall(questions: Sequence[Question]) -> dict[str, float]:
    asked = Counter(question.dialogue for question in questions)
    spoken = [_TOKEN.findall(" ".join(map(str, each.turns)).lower()) for each in asked]
    texts = [_TOKEN.findall(question.text.lower()) for question in questions]
    options = [_TOKEN.findall(option.lower()) for each in questions for option in each.options]
    figures = {"Turns": float(sum(len(each.turns) for each in asked))}
    for name, counts in {
        "Options per question": [len(each.options) for each in questions],
        "Questions per dialogue": list(asked.values()),
        "Speakers per dialogue": [len({t.speaker for t in each.turns} - {""}) for each in asked],
        "Turns per dialogue": [len(each.turns) for each in asked],
        "Tokens per option": list(map(len, options)),
        "Tokens per question": list(map(len, texts)),
        "Tokens per dialogue": list(map(len, spoken)),
    }.items():
        figures |= {f"{name}, mean": sum(counts) / len(counts), f"{name}, most": max(counts)}
    figures["Vocabulary"] = len(set().union(*spoken, *texts, *options))
    if answered := [(q.dialogue, q.options[q.label]) for q in questions if q.label is not None]:
        said = {each: _words(*map(str, each.turns)) for each in asked}
        extractive = sum(f" {_words(answer)} " in f" {said[each]} " for each, answer in answered)
        lengths = sum(len(_TOKEN.findall(answer)) for _, answer in answered)
        figures["Tokens per answer, mean"] = lengths / len(answered)
        figures["Extractive answers (%)"] = 100 * extractive / len(answered)
    return figures


def _words(*texts: str) -> str:
    return " ".join(plain_words(" ".join(texts)))


def _of_split(questions: Sequence[Question], annotations: Annotations) -> dict[str, float]:
    figures: dict[str, float] = {"Dialogues": len({each.dialogue for each in questions})}
    figures["Questions"] = len(questions)
    if answered := [each for each in questions if each.label is not None]:
        confusing = sum(map(paper.has_confusing_distractor, answered))
        figures["Confusing distractor (%)"] = 100 * confusing / len(answered)
    # Table 6 is the mean over the annotators.
    labelled = list(filter(None, (paper.labels(questions, [a]) for a in annotations)))
    for name in paper.TYPES_AND_SCOPES if labelled else ():
        shares = [sum(name in paper.type_names(k) for _, k in a) / len(a) for a in labelled]
        figures[f"{name} (%)"] = 100 * sum(shares) / len(shares)
    if len(labelled) == 2 and (kappa := paper.kappa(*annotations)) is not None:
        figures["Cohen's kappa"] = kappa
    return figures


def _duplicates(splits: Mapping[str, Sequence[Question]]) -> dict[str, dict[str, int]]:
    """Within a split, the repeats; between two, those of the later that the earlier has too."""
    keys: dict[str, dict[str, list[Any]]] = {}
    for name, some in splits.items():
        said = {d: _words(*map(str, d.turns)) for d in {each.dialogue for each in some}}
        asked = [(said[q.dialogue], _words(q.text), *sorted(map(_words, q.options))) for q in some]
        keys[name] = {"dialogues": list(filter(None, said.values())), "questions": asked}
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for first, second in itertools.combinations_with_replacement(splits, 2):
        for kind, later in keys[second].items():
            earlier = set(keys[first][kind])
            if first == second:
                found[f"within {first}"][kind] = len(later) - len(earlier)
            else:
                found[f"{second}, also in {first}"][kind] = sum(key in earlier for key in later)
    return found


def describe(data: files.PathLike) -> dict[str, Any]:
    names = sources.available_splits(data)
    splits = {name: sources.load_questions(data, name) for name in names}
    splits = splits or {"file": sources.load_questions(data)}
    return {
        "format_version": FORMAT_VERSION,
        "is_dream": {data_hash(each): name for name, each in splits.items()} == paper.DREAM_SPLITS,
        "overall": _overall(list(itertools.chain(*splits.values()))),
        "splits": {
            name: _of_split(questions, sources.load_annotations(data, name) if names else [])
            for name, questions in splits.items()
        },
        "duplicates": _duplicates(splits),
        "definitions": DEFINITIONS,
    }


def render(described: dict[str, Any]) -> str:
    is_dream, repeats = described["is_dream"], described["duplicates"]
    by_kind = {of: {k: v[of] for k, v in repeats.items()} for of in ("dialogues", "questions")}
    sections = [
        "## Size and lengths (Tables 2 and 4)",
        _table({"all": described["overall"]}, {"all": paper.OVERALL} if is_dream else {}),
        "## Splits and question types (Tables 5 and 6)",
        _table(described["splits"], paper.BY_SPLIT if is_dream else {}),
        "## Duplicates",
        _table(by_kind, {}),
    ]
    if is_dream:
        sections.append("The paper's figures are in brackets.")
    return "\n\n".join([*sections, "\n".join(f"- {line}" for line in described["definitions"])])


def _table(columns: dict[str, dict[str, float]], published: dict[str, dict[str, float]]) -> str:
    def cell(column: str, row: str) -> str:
        ours, theirs = columns[column].get(row), published.get(column, {}).get(row)
        digits = 2 if "kappa" in row else int("mean" in row or "%" in row)
        text = "" if ours is None else f"{ours:,.{digits}f}"
        return text if theirs is None else f"{text} ({theirs:,.{digits}f})"

    rows = dict.fromkeys(row for figures in columns.values() for row in figures)
    return Table([["", *columns], *([r, *(cell(c, r) for c in columns)] for r in rows)]).markdown()
