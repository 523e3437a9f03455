"""Fits a temperature on dev, and stores it with the checkpoint."""

import json
from collections.abc import Mapping
from typing import Any

from dream_jax import systems
from dream_jax.config import READING
from dream_jax.data.sources import require_answers
from dream_jax.evaluation import calibration
from dream_jax.evaluation.predictions import refuse_leak
from dream_jax.storage import files, outputs, runs
from dream_jax.workflows.runner import Split, score


def calibrate(
    checkpoint: runs.Checkpoint, data: files.PathLike, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns what it stored."""
    split = Split.load(data, "dev")
    require_answers(split.questions, data, "A temperature is fitted to known answers.")
    path = outputs.reserve_file(checkpoint.path / calibration.FILE, "calibration")
    system = systems.load(checkpoint.path, overrides)
    scored = score(system, split)
    refuse_leak(scored, "Fitting a temperature")
    record = {
        "format_version": calibration.FORMAT_VERSION,
        **calibration.fit([r.scores for r in scored.rows], [r.label or 0 for r in scored.rows]),
        "questions": len(scored.rows),
        **{key: scored.metrics[key] for key in ("accuracy", "data", "data_hash")},
        # The settings that can change the scores, and so the temperature that suits them.
        "reading": {k: system.config[k] for k in READING if not k.startswith(("name", "train."))},
    }
    runs.Checkpoint.open(checkpoint.path)  # Refuses if a trainer has removed the step meanwhile.
    outputs.write_file(path, "calibration", json.dumps(record, indent=2) + "\n")
    return record
