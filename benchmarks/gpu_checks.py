"""Each attention kernel and bfloat16 against the plain reference, on the device at hand."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dream_jax.config import Config, flatten, unflatten
from dream_jax.data.types import Question
from tests import helpers, plain_decoder

_LIMITS = {"float32": 1e-4, "bfloat16": 0.05}


def _distance(ours: dict[str, Any], reference: dict[str, Any]) -> float:
    """The length of the difference between two gradients, relative to the reference's."""
    squares = np.array([[np.sum((ours[k] - x) ** 2), np.sum(x**2)] for k, x in reference.items()])
    return float(np.sqrt(squares[:, 0].sum() / squares[:, 1].sum()))


class Checks:
    """For a process of its own, which frees the device's memory when it ends."""

    def __init__(self, config: Config, questions: Sequence[Question]):
        self.config = config
        self.asked = sorted(questions, key=lambda each: len(each.dialogue.turns))[:6]

    def run(self) -> dict[str, Any]:
        cases = [("float32", "xla"), ("bfloat16", "xla")]
        cases += [("bfloat16", "cudnn")] * (jax.default_backend() == "gpu")
        source = Path(self.config.model.backbone)
        with tempfile.TemporaryDirectory() as short:
            # Two layers have every kernel, and compile in seconds.
            shape = json.loads((source / "config.json").read_text()) | {"num_hidden_layers": 2}
            Path(short, "config.json").write_text(json.dumps(shape))
            shutil.copy(source / "tokenizer.json", short)
            own = {"model.backbone": short, "model.pretrained": False, "model.dropout": 0}
            errors = self._errors(flatten(self.config) | own, cases)
        passed = all(errors[f"{dtype} {kernel}"] < _LIMITS[dtype] for dtype, kernel in cases)
        return {"device": jax.devices()[0].device_kind, "gradient_errors": errors, "passed": passed}

    def _errors(
        self, settings: dict[str, Any], cases: Sequence[tuple[str, str]]
    ) -> dict[str, float]:
        engines = [
            helpers.make_engine(unflatten(settings | {"model.dtype": d, "model.attention": k}))
            for d, k in cases
        ]
        (params, frozen), learner = helpers.perturbed(engines[0], 0.002), engines[0].learner

        def plain(params: Any, frozen: Any) -> jax.Array:
            return plain_decoder.loss_and_scores(learner, params | frozen, self.asked)[0]

        with jax.default_matmul_precision("highest"):
            reference = jax.device_get(jax.jit(jax.grad(plain))(params, frozen))
        examples = learner.encode(self.asked)
        (plan,) = examples.plan(4, 512, None)
        return {
            " ".join(case): _distance(
                helpers.gradients(engine, params, frozen, examples, plan)[0], reference
            )
            for case, engine in zip(cases, engines, strict=True)
        }
