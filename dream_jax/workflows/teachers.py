"""Turns predictions on the training questions into those questions' targets."""

import dataclasses
import hashlib
import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from dream_jax.config import TrainConfig
from dream_jax.data.types import Question, data_hash
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions


def taught(sets: Mapping[str, list[Question]], config: TrainConfig) -> dict[str, list[Question]]:
    """Each training set, by name. Several teachers of one set are averaged."""
    try:
        folders = shlex.split(config.teacher)
    except ValueError as error:
        raise UserError(f"config.train.teacher: {error}. Put quotes round each folder.") from None
    hashes = {name: data_hash(questions) for name, questions in sets.items() if folders}
    teachers = [_read(folder, hashes) for folder in folders]
    return {
        name: _mixed(questions, own, config.teacher_weight)
        if (own := [each for each in teachers if each.metrics["data_hash"] == hashes[name]])
        else questions
        for name, questions in sets.items()
    }


def targets_hash(questions: Sequence[Question]) -> str:
    return hashlib.sha256(repr([each.targets for each in questions]).encode()).hexdigest()


def _read(folder: str, hashes: Mapping[str, str]) -> Predictions:
    teacher = Predictions.read(folder)
    if teacher.metrics["data_hash"] not in hashes.values():
        raise UserError(
            f"The teacher {folder} answered {len(teacher.rows):,} questions of "
            f"{teacher.metrics['data']}, which are not the training questions of "
            f"{' or '.join(hashes)}. Run predict on those very questions, with --split=train."
        )
    if not teacher.has_probabilities:
        raise UserError(f"The teacher {folder} has no probabilities. Calibrate its system first.")
    return teacher


def _mixed(questions: list[Question], teachers: list[Predictions], weight: float) -> list[Question]:
    mixed = []
    for n, question in enumerate(questions):
        shares = np.mean([each.probabilities(each.rows[n]) for each in teachers], axis=0)
        if question.label is not None:
            shares = weight * shares + (1 - weight) * np.array(question.targets)
        mixed.append(dataclasses.replace(question, taught=tuple(shares.tolist())))
    return mixed
