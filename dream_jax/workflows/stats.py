"""The paper's Tables 2, 4, 5 and 6 for any data set, and its duplicates."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from dream_jax.data import sources
from dream_jax.data.annotations import Annotations
from dream_jax.data.types import Question, data_hash
from dream_jax.evaluation import paper, question_types
from dream_jax.evaluation.text_tables import markdown_table
from dream_jax.lexical.text import plain_words
from dream_jax.storage import files

FORMAT_VERSION = 1

_TOKEN = re.compile(r"\d+(?:[:.,]\d+)+|\w+(?=n't)|n't|'\w+|\w+(?:-\w+)*|\.+|\S")

DEFINITIONS = (
    "A token is a word, a clitic ('s, n't), a number or a punctuation mark. A dialogue's length "
    "counts its speaker labels, and the vocabulary is in lower case.",
    "An answer is extractive if its words stand together, in order, in the dialogue.",
    f"A confusing distractor: {question_types.CONFUSING_DEFINITION}",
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
        confusing = sum(map(question_types.has_confusing_distractor, answered))
        figures["Confusing distractor (%)"] = 100 * confusing / len(answered)
    # Table 6 is the mean over the annotators.
    labelled = list(filter(None, (question_types.labels(questions, [a]) for a in annotations)))
    for name in paper.TYPES_AND_SCOPES if labelled else ():
        shares = [
            sum(name in question_types.type_names(k) for _, k in a) / len(a) for a in labelled
        ]
        figures[f"{name} (%)"] = 100 * sum(shares) / len(shares)
    if len(labelled) == 2 and (kappa := question_types.kappa(*annotations)) is not None:
        figures["Cohen's kappa"] = kappa
    return figures


def _duplicates(splits: Mapping[str, Sequence[Question]]) -> dict[str, dict[str, int]]:
    """Within a split, the repeats; between two, those of the later that the earlier has too."""
    keys: dict[str, dict[str, Counter[Any]]] = {}
    for name, questions in splits.items():
        said = {d: _words(*map(str, d.turns)) for d in {each.dialogue for each in questions}}
        asked = [
            (said[q.dialogue], _words(q.text), *sorted(map(_words, q.options))) for q in questions
        ]
        keys[name] = {
            "dialogues": Counter(filter(None, said.values())),
            "questions": Counter(asked),
        }
    found = {}
    for first, second in itertools.combinations_with_replacement(splits, 2):
        found[f"within {first}" if first == second else f"{second}, also in {first}"] = {
            kind: sum(
                n - (first == second) for key, n in counts.items() if key in keys[first][kind]
            )
            for kind, counts in keys[second].items()
        }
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
    def table(columns: dict[str, dict[str, float]], published: dict[str, dict[str, float]]) -> str:
        def cell(column: str, row: str) -> str:
            theirs = published.get(column, {}).get(row) if described["is_dream"] else None
            ours = columns[column].get(row)
            digits = 2 if "kappa" in row else int("mean" in row or "%" in row)
            text = "" if ours is None else f"{ours:,.{digits}f}"
            return text if theirs is None else f"{text} ({theirs:,.{digits}f})"

        rows = dict.fromkeys(row for figures in columns.values() for row in figures)
        return markdown_table(
            [["", *columns], *([r, *(cell(c, r) for c in columns)] for r in rows)]
        )

    repeats = described["duplicates"]
    by_kind = {
        kind: {k: v[kind] for k, v in repeats.items()} for kind in ("dialogues", "questions")
    }
    sections = [
        "## Size and lengths (Tables 2 and 4)",
        table({"all": described["overall"]}, {"all": paper.OVERALL}),
        "## Splits and question types (Tables 5 and 6)",
        table(described["splits"], paper.BY_SPLIT),
        "## Duplicates",
        table(by_kind, {}),
        *["The paper's figures are in brackets."] * described["is_dream"],
        "\n".join(f"- {line}" for line in described["definitions"]),
    ]
    return "\n\n".join(sections)
