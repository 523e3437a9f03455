"""What a run trains on: its data sets, less any overlap, with teachers' targets, in a mixture."""

import hashlib
import shlex
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from dream_jax.config import Config, TrainConfig
from dream_jax.data import overlap, sources
from dream_jax.data.mixtures import MIX_SYNTAX, Portion, TrainingData, parse_mix, share_of
from dream_jax.data.types import Question, data_hash, extra_hash, without_dialogues
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage.experiment import COLUMNS, Experiment
from dream_jax.training.distributed import say

MAX_DRAWN = 5_000_000  # Questions that a weight may ask for in one epoch.

# A run's data, and the hashes that tell on resuming whether any of it has changed.
Loaded = tuple[TrainingData, dict[str, str]]


@dataclass
class _Set:
    data: sources.Data
    name: str
    weight: Fraction | None
    train: list[Question]
    dev: list[Question]


def load_training_data(config: Config, data: sources.Data) -> Loaded:
    settings = config.train
    (_, weight), *mixed = _weights(sources.data_name(data), settings.mix).items()
    main, *others = sets = [_load(data, weight), *(_load(*each) for each in mixed)]
    hashes = {
        split if each is main else f"{each.name} {split}": data_hash(questions)
        for each in sets
        for split, questions in (("train", each.train), ("dev", each.dev))
        if questions
    }
    _teach(sets, settings)
    for each in sets:
        if each.weight != 0 and any(question.is_bare for question in each.train):
            _check_learns_text(config, each.name)
        untaught = [q for q in each.train if not q.taught and not q.is_bare]
        cure = "Training needs every answer, or a teacher in config.train.teacher."
        sources.require_answers(untaught, f"{each.name} (train)", cure)
        sources.require_answers(each.dev, f"{each.name} (dev)", "Training needs every answer.")
    if settings.teacher:
        targets = [question.targets for each in sets for question in each.train]
        hashes["teacher's"] = hashlib.sha256(repr(targets).encode()).hexdigest()
    sets = [each for each in sets if each.weight != 0]
    main.train = share_of(main.train, settings.data_share, settings.seed)
    # The published split of --data stays whole unless asked, so that figures compare with others'.
    mixed_in = [] if settings.keep_mixed_overlap else sets[1:]
    dropped = _drop_overlap(sets if settings.drop_overlap else mixed_in, [main, *others])
    if dropped or settings.drop_overlap:  # What is left out depends on the test splits too.
        hashes["non-overlapping"] = data_hash([q for each in sets for q in each.train])
    if config.hide_dialogue:
        for each in (main, *others):
            each.train, each.dev = without_dialogues(each.train), without_dialogues(each.dev)
    train = [question for each in sets for question in each.train]
    asked = [*train, *main.dev]
    if Experiment.of(config).settings["plugins"] and any(each.extra for each in asked):
        hashes[COLUMNS] = extra_hash(asked)  # A plug-in may read the files' other columns.
    portions = _portions(sets) if others else ()
    other_dev = {each.name: each.dev for each in others if each.dev}
    loaded = TrainingData(
        train, main.dev, portions, other_dev, settings.seed, settings.shuffle_options
    )
    return loaded, hashes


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
        if full_name != data:
            weights[name] = weight
        elif weight == 0:
            raise UserError(f"config.train.mix: {name} is --data, so its weight must be above 0.")
        elif weight:
            weights[data] = weight
    return weights


def _load(data: sources.Data, weight: Fraction | None) -> _Set:
    name = data if isinstance(data, str) else sources.data_name(data)
    train = list(sources.load_with_bare(data, "train"))
    return _Set(data, name, weight, train, sources.dev_questions(data))


def read_teachers(config: TrainConfig) -> list[Predictions]:
    try:
        return [Predictions.read(folder) for folder in shlex.split(config.teacher)]
    except ValueError as error:
        raise UserError(f"config.train.teacher: {error}. Put quotes round each folder.") from None


def _teach(sets: list[_Set], config: TrainConfig) -> None:
    """Turns predictions on a set into its questions' targets. Several teachers are averaged."""
    teachers = read_teachers(config)
    hashes = {each.name: data_hash(each.train) for each in sets if teachers}
    for teacher in teachers:
        if teacher.metrics["data_hash"] not in hashes.values():
            raise UserError(
                f"The teacher {teacher.folder} answered {len(teacher.rows):,} questions of "
                f"{teacher.metrics['data']}, which are not the training questions of "
                f"{' or '.join(hashes)}. Run predict on those very questions, with --split=train."
            )
        if not teacher.has_probabilities:
            raise UserError(
                f"The teacher {teacher.folder} has no probabilities. Calibrate its system first."
            )
    weight = config.teacher_weight
    for each in sets:
        own = [teacher for teacher in teachers if teacher.metrics["data_hash"] == hashes[each.name]]
        for n, question in enumerate(each.train if own else []):
            shares = np.mean([teacher.probabilities(teacher.rows[n]) for teacher in own], axis=0)
            if question.label is not None:
                shares = weight * shares + (1 - weight) * np.array(question.targets)
            each.train[n] = replace(question, taught=tuple(shares.tolist()))


def _check_learns_text(config: Config, name: str) -> None:
    if config.system != "decoder" or not config.model.lm_weight or config.hide_dialogue:
        raise UserError(
            f"{name} has dialogues with no questions, which train only a decoder's language-model "
            "loss. Use a decoder that reads them, with config.model.lm_weight above 0, or leave "
            "them out."
        )


def _drop_overlap(checked: list[_Set], sets: list[_Set]) -> int:
    """Takes from `checked` what recurs in dev or test of any of `sets`, and counts it."""
    held_out = [question for each in sets if checked for question in sources.held_out(each.data)]
    dropped = 0
    for each in checked:
        kept = overlap.without_recurring(each.train, held_out)
        count = len(each.train) - len(kept)
        found = f"{count:,} of {each.name}'s {len(each.train):,} questions recur in dev or test"
        if not kept:
            raise UserError(f"{found}, which leaves none. Train on other data.")
        if count:
            say(f"{found}, and are left out.")
        each.train, dropped = kept, dropped + count
    return dropped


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
