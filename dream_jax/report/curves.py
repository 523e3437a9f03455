"""What a run logged while it trained. Older runs and some devices log less."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from dream_jax.console import warn
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage import files
from dream_jax.storage.runs import Run

Records = Sequence[dict[str, Any]]


def run_behind(predictions: Predictions, folder: epath.Path) -> Run:
    """A run that was copied from another machine usually has its predictions inside it."""
    path = files.as_path(predictions.metrics["checkpoint"]).parent.parent
    around = Run(folder.parent)
    return around if around.path.name == path.name and around.metrics_file.exists() else Run(path)


def records(predictions: Predictions, folder: epath.Path) -> Records:
    """The log of the run behind the predictions in `folder`, if it can be found."""
    if "checkpoint" not in predictions.metrics or "average_of" in predictions.metrics:
        return []
    try:
        return run_behind(predictions, folder).metrics()
    except (OSError, UserError) as error:
        warn(f"{predictions.name} has no training curves. {error}")
        return []


def curves(logged: Records) -> dict[str, list[tuple[int, float]]]:
    keys = ("loss", "dev_loss", "dev_accuracy", "tokens_per_second")
    return {key: [(each["step"], each[key]) for each in logged if key in each] for key in keys}


def speed(logged: Records) -> dict[str, float]:
    """Medians, which the steps that compile do not move, and how far memory and epochs went."""
    summaries: dict[str, Any] = dict.fromkeys(("tokens_per_second", "fill", "mfu"), np.median)
    return {
        key: float(summary(values))
        for key, summary in (summaries | {"memory_gib": max, "epoch": max}).items()
        if (values := [each[key] for each in logged if key in each])
    }
