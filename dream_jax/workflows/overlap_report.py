"""Which dialogues of one split recur in other data, as JSON and as text to read."""

import textwrap
from typing import Any

from dream_jax.data import sources
from dream_jax.data.overlap import THRESHOLD, compared_texts, find_overlap
from dream_jax.data.types import Dialogue
from dream_jax.errors import UserError
from dream_jax.storage import files

FORMAT_VERSION = 1

_PAIRS_SHOWN = 10


def overlap(
    data: files.PathLike, split: str, against: files.PathLike, against_split: str | None = None
) -> dict[str, Any]:
    """Without `against_split`, it looks in every split of `against` but the one looked for."""
    questions = sources.load_with_bare(data, split)
    own_split = split if sources.available_splits(data) else None
    names = sources.available_splits(against)
    if against_split:
        sources.check_split(against, against_split)
    if names and against_split:
        names = [against_split]
    elif names and sources.data_name(data) == sources.data_name(against):
        names.remove(split)
        if not names:
            raise UserError(f"{data} has no split but {split}. Name other data with --against.")
    others = {
        text: name if names else None
        for name in names or ["train"]
        for text in compared_texts(sources.load_with_bare(against, name))
    }
    texts = compared_texts(questions)
    asked = [text for text, each in zip(texts, questions, strict=True) if not each.is_bare]
    dialogues = dict.fromkeys(texts)
    matches = find_overlap(dialogues, others)
    recurring = {match.dialogue for match in matches}
    return {
        "overlap_format_version": FORMAT_VERSION,
        "data": sources.data_name(data),
        "split": own_split,
        "against": sources.data_name(against),
        "against_splits": names,
        "threshold": THRESHOLD,
        "dialogues": len(dialogues),
        "questions": len(asked),
        "recurring_questions": sum(text in recurring for text in asked),
        "dialogue_ids": list(dict.fromkeys(match.dialogue.id for match in matches)),
        "pairs": [
            {
                "dialogue_id": match.dialogue.id,
                "other_id": match.other.id,
                "other_split": others[match.other],
                "exact": match.exact,
                "similarity": round(match.similarity, 3),
                "dialogue": _lines(match.dialogue),
                # Thousands may match one long passage, which must not be written out each time.
                "other": _lines(match.other, 5000),
            }
            for match in matches
        ],
    }


def _lines(dialogue: Dialogue, most_characters: int | None = None) -> list[str]:
    return "\n".join(map(str, dialogue.turns))[:most_characters].splitlines()


def render(found: dict[str, Any]) -> str:
    """Pairs from the most alike to the least, evenly spread, and then the counts."""
    pairs = sorted(found["pairs"], key=lambda pair: -pair["similarity"])
    places = {n * (len(pairs) - 1) // (_PAIRS_SHOWN - 1) for n in range(_PAIRS_SHOWN) if pairs}
    lines = []
    for pair in (pairs[n] for n in sorted(places)):
        where = f" ({pair['other_split']})" if pair["other_split"] else ""
        how = "exact" if pair["exact"] else f"similarity {pair['similarity']:.2f}"
        lines.append(f"{pair['dialogue_id']} and {pair['other_id']}{where}: {how}")
        for mark, turns in (("<", pair["dialogue"]), (">", pair["other"])):
            wrapped = textwrap.wrap(" ".join(turns), 96, max_lines=3)
            lines.append(f"  {mark} " + "\n    ".join(wrapped))
        lines.append("")
    if len(places) < len(pairs):
        lines.append(f"Those are {len(places)} of the pairs. The file of --output holds them all.")
    exact = sum(pair["exact"] for pair in pairs)
    ours = found["data"] + (f" ({found['split']})" if found["split"] else "")
    splits = ", ".join(found["against_splits"])
    lines.append(
        f"{len(pairs):,} of the {found['dialogues']:,} dialogues of {ours} recur in "
        f"{found['against']}{f' ({splits})' if splits else ''}: {exact:,} exactly and "
        f"{len(pairs) - exact:,} reworded. They carry {found['recurring_questions']:,} of its "
        f"{found['questions']:,} questions."
    )
    return "\n".join(lines)
