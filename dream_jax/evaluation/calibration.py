"""The temperature: one number that divides every score, so that probabilities can be believed."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dream_jax.config import Config
from dream_jax.console import warn
from dream_jax.errors import DamagedError
from dream_jax.storage import files
from dream_jax.storage.runs import Checkpoint

FORMAT_VERSION = 1
FILE = "calibration.json"  # In the step's folder, so that it travels with the weights.
LOWEST, HIGHEST = 0.01, 100.0


def log_softmax(scores: ArrayLike) -> np.ndarray:
    return scores - np.logaddexp.reduce(scores, -1, keepdims=True)


def probabilities(scores: Sequence[float], temperature: float) -> list[float]:
    return np.exp(log_softmax(np.divide(scores, temperature))).tolist()


def fit(scores: Sequence[Sequence[float]], labels: Sequence[int]) -> dict[str, float]:
    """The temperature with the least cross-entropy, and what it changes."""
    from scipy.optimize import brentq  # Takes a while, and loading a checkpoint needs none of it.

    # Each score less the right option's. A question with fewer options is filled up.
    margins = np.full((len(scores), max(map(len, scores))), -np.inf)
    for margin, row, label in zip(margins, scores, labels, strict=True):
        margin[: len(row)] = np.subtract(row, row[label])

    def slope(temperature: float) -> float:
        """Of the loss against 1 / temperature, in which it is convex."""
        return np.sum(np.exp(log_softmax(margins / temperature)) * np.nan_to_num(margins, neginf=0))

    if slope(HIGHEST) >= 0:
        temperature = HIGHEST
        warn("These scores are no better than chance here, so the options get about equal shares.")
    elif slope(LOWEST) <= 0:
        temperature = LOWEST
        warn("There are too few wrong answers to fit a temperature well. Use more questions.")
    else:
        temperature = brentq(slope, LOWEST, HIGHEST)
    found = {"temperature": temperature}
    for when, divisor in (("before", 1), ("after", temperature)):
        logs = log_softmax(margins / divisor)
        found[f"loss_{when}"] = float(-logs[range(len(labels)), labels].mean())
        found[f"confidence_{when}"] = float(np.exp(logs.max(1)).mean())
    return found


def stored(checkpoint: Checkpoint, config: Config) -> dict[str, float]:
    """The checkpoint's `temperature`, if it has one, as an entry for metrics.json."""
    if not (path := checkpoint.path / FILE).exists():
        return {}
    record = files.read_json(path)
    files.check_format(record, FORMAT_VERSION, path)
    temperature = record.get("temperature")
    if not isinstance(temperature, int | float) or not 0 < temperature < math.inf:
        raise DamagedError(f"{path} has no temperature above zero. Delete it, and run calibrate.")
    for key, value in record.get("reading", {}).items():
        if value != config[key]:
            warn(f"The temperature was fitted with config.{key}={value}, and may not suit this.")
    return {"temperature": temperature}
