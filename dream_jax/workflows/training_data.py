"""Reads the data sets of a run, checks them for overlap, and weighs them into a mixture."""

import itertools
import shlex
from dataclasses import dataclass
from fractions import Fraction

from dream_jax.config import Config
from dream_jax.console import warn
from dream_jax.data import sources
from dream_jax.data.mixtures import MIX_SYNTAX, Portion, TrainingData, parse_mix, share_of
from dream_jax.data.overlap import find_overlap
from dream_jax.data.types import Dialogue, Question, data_hash, without_dialogues
from dream_jax.errors import UserError
from dream_jax.storage import files
from dream_jax.training.distributed import is_leader, say

MAX_DRAWN = 5_000_000  # Questions that a weight may ask for in one epoch.


@dataclass
class _Set:
    name: str
    weight: Fraction | None
    train: list[Question]
    dev: list[Question]


def load_training_data(config: Config, data: files.PathLike) -> tuple[TrainingData, dict[str, str]]:
    """The run's data, and the hashes that tell on resuming whether any of it has changed."""
    settings = config.train
    main, *others = sets = _load_sets(data, settings.mix)
    hashes = _hashes(sets)
    sets = [each for each in sets if each.weight != 0]
    main.train = share_of(main.train, settings.data_share, settings.seed)
    held_out = _held_out([main, *others], must_read=settings.drop_overlap)
    for each in sets:
        each.train = _check_overlap(each, held_out, settings.drop_overlap)
    if settings.drop_overlap:  # What is left out depends on the test splits too.
        hashes["non-overlapping"] = data_hash([q for each in sets for q in each.train])
    if config.hide_dialogue:
        for each in (main, *others):
            each.train, each.dev = without_dialogues(each.train), without_dialogues(each.dev)
    return TrainingData(
        [question for each in sets for question in each.train],
        main.dev,
        _portions(sets) if others else (),
        {each.name: each.dev for each in others if each.dev},
        settings.seed,
        settings.shuffle_options,
    ), hashes


def source_hashes(data: files.PathLike, mix: str) -> dict[str, str]:
    """The hashes of the files' content alone, which need no search for overlap."""
    return _hashes(_load_sets(data, mix))


def _hashes(sets: list[_Set]) -> dict[str, str]:
    return {
        split if each is sets[0] else f"{each.name} {split}": data_hash(questions)
        for each in sets
        for split, questions in (("train", each.train), ("dev", each.dev))
        if questions
    }


def _load_sets(data: files.PathLike, mix: str) -> list[_Set]:
    return [_load(*each) for each in _weights(str(data), mix).items()]


def _weights(data: str, mix: str) -> dict[str, Fraction | None]:
    """By name, with `data` first. Its weight is 1 unless the mixture names it too."""
    weights: dict[str, Fraction | None] = {data: Fraction(1)}
    seen = set()
    for name, weight in parse_mix(mix):
        try:
            sources.available_splits(name)
        except UserError as error:
            raise UserError(f"{error} {MIX_SYNTAX}") from None
        if (full_name := sources.data_name(name)) in seen:
            raise UserError(f"config.train.mix names {name} twice. Name it once, with a weight.")
        seen.add(full_name)
        if full_name != sources.data_name(data):
            weights[name] = weight
        elif weight == 0:
            raise UserError(f"config.train.mix: {name} is --data, so its weight must be above 0.")
        elif weight:
            weights[data] = weight
    return weights


def _load(name: str, weight: Fraction | None) -> _Set:
    def labelled(split: str) -> list[Question]:
        questions = sources.load_questions(name, split)
        sources.require_answers(questions, f"{name} ({split})", "Training needs every answer.")
        return questions

    has_dev = "dev" in sources.available_splits(name)
    return _Set(name, weight, labelled("train"), labelled("dev") if has_dev else [])


def _held_out(sets: list[_Set], must_read: bool) -> dict[Dialogue, tuple[str, str]]:
    """The dialogues of every dev and test split, each with its set and split."""
    found: dict[Dialogue, tuple[str, str]] = {}
    for each in sets:
        found |= {question.dialogue: (each.name, "dev") for question in each.dev}
        try:
            if "test" in sources.available_splits(each.name):
                test = sources.load_questions(each.name, "test")
                found |= {question.dialogue: (each.name, "test") for question in test}
        except (UserError, OSError) as error:
            if must_read:
                raise
            warn(f"The test split was not checked for overlap with the training data. {error}")
    return found


def _check_overlap(
    one: _Set, held_out: dict[Dialogue, tuple[str, str]], drop: bool
) -> list[Question]:
    dialogues = dict.fromkeys(question.dialogue for question in one.train)
    if not (drop or is_leader()) or not (matches := find_overlap(dialogues, held_out)):
        return one.train
    places = sorted({held_out[match.other] for match in matches})
    where = " or ".join(
        f"{name} ({', '.join(split for _, split in splits)})"
        for name, splits in itertools.groupby(places, key=lambda place: place[0])
    )
    found = (
        f"{len(matches):,} of {one.name}'s {len(dialogues):,} training dialogues recur in {where}"
    )
    if not drop:
        flags = shlex.join([f"--data={one.name}", "--split=train", f"--against={places[0][0]}"])
        warn(
            f"{found}, exactly or reworded, which may flatter the accuracy there. "
            f"--config.train.drop_overlap leaves them out. To see them: dream-jax overlap {flags}"
        )
        return one.train
    if len(matches) == len(dialogues):
        raise UserError(f"{found}, so config.train.drop_overlap leaves none. Train on other data.")
    say(f"{found}, and are left out.")
    recurring = {match.dialogue for match in matches}
    return [question for question in one.train if question.dialogue not in recurring]


def _portions(sets: list[_Set]) -> list[Portion]:
    """An epoch is one pass over the first set, with as much of each other as its weight asks."""
    for_each_weight = len(sets[0].train) / Fraction(sets[0].weight or 1)
    sizes = [each.weight * for_each_weight if each.weight else len(each.train) for each in sets]
    say("In each epoch:")
    for each, size in zip(sets, sizes, strict=True):
        if size > max(MAX_DRAWN, len(each.train)):
            raise UserError(
                f"config.train.mix asks for more than {MAX_DRAWN:,} questions of {each.name} in "
                "each epoch. Lower its weight."
            )
        share = f"{float(size / sum(sizes)):.1%}"
        say(f"{share:>8} from {each.name}: {round(size):,} questions, of {len(each.train):,}")
    return [Portion(each.train, Fraction(size)) for each, size in zip(sets, sizes, strict=True)]
