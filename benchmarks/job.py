"""A whole training job, from launch to its last checkpoint, beside the same epochs under PEFT."""

import math
import os
import tempfile
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any
from unittest import mock

import dream_jax
from benchmarks import train_command
from benchmarks.measuring import Isolated


def load_as_users_do(folder: str) -> None:
    """The peer takes its weights through our loader, whose time is not PEFT's."""
    import peft
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="auto")
    model = model.to("cuda" if torch.cuda.is_available() else "cpu")
    peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))


def compare(recipe: str, overrides: Mapping[str, Any], data: str) -> dict[str, Any]:
    """Both score dev after each epoch. The peer runs eagerly, and writes no checkpoint."""
    with tempfile.TemporaryDirectory() as empty:
        caches = {"DREAM_JAX_CACHE": empty, "JAX_COMPILATION_CACHE_DIR": f"{empty}/compiled"}
        with mock.patch.dict(os.environ, caches):
            ours = train_command.measure(recipe, overrides, data)

    config = dream_jax.load_config(recipe, overrides)
    train, dev = (dream_jax.load_questions(data, split) for split in ("train", "dev"))
    trained, scored = range(len(train)), range(len(train), len(train) + len(dev))
    updates = math.ceil(len(ours["losses"]) / config.train.epochs)
    began = time.perf_counter()
    Isolated("benchmarks.job:load_as_users_do", config.model.backbone).close()
    theirs = {"loading": time.perf_counter() - began, "training": 0.0, "scoring": 0.0}
    with closing(Isolated("benchmarks.peer:Peer", config, [*train, *dev])) as peer:
        theirs["tokenising"] = peer.timed("tokenise", [*trained, *scored])[0]
        for _ in range(config.train.epochs):
            theirs["training"] += peer.timed("train", trained, updates)[0]
            theirs["scoring"] += peer.timed("evaluate", scored, True)[0]
    return ours | {
        "peft_seconds": theirs,
        "job_vs_peft": sum(theirs.values()) / ours["job_seconds"],
    }
