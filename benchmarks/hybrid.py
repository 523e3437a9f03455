"""Qwen3.5 at about 0.8B, with random weights and SmolLM2's tokenizer. Run it on an idle machine.

`growth` is one recurrent layer's gradient on real rows of 512 and 4,096 tokens. `lora` is the `cpu`
recipe against PEFT, and `precision` its bfloat16 gradient against autocast's.

Example:
  python -m benchmarks.hybrid --data=FOLDER --output=hybrid.json
"""

import argparse
import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import dream_jax
from benchmarks import measuring, training_speed
from dream_jax.choice.backbone import load_backbone
from dream_jax.choice.learner import ChoiceLearner
from dream_jax.choice.outputs import spans_of
from dream_jax.config import Config
from dream_jax.data.types import Question
from dream_jax.nn.parameters import Blueprint
from dream_jax.transformer.delta import Delta
from dream_jax.transformer.weights import random_value

SHAPE = Path(__file__).parent / "shapes/qwen3.5-0.8b/config.json"
PARTS = ["growth", "lora", "precision"]


def growth(config: Config, questions: Sequence[Question], rounds: int) -> dict[str, Any]:
    learner = ChoiceLearner(config, load_backbone(config))
    arch, examples = learner.backbone.architecture.by_layer()[0], learner.encode(questions[:200])
    assert arch.memory
    memory = arch.memory
    layer = Blueprint(lambda: Delta(arch, memory, learner.ops))
    params = {name: random_value(name, shape, 0) for name, shape in layer.shapes.items()}
    gradient = jax.jit(jax.grad(lambda x, params, spans: layer.bind(params)(x, spans).var()))
    found = {}
    for length in (512, 4096):
        plan = next(each for each in examples.plan(1, length, None) if each.length == length)
        x_BTD = random_value("x", (1, length, arch.width), 0, 1)
        batch = jax.device_put(examples.arrays(plan.rows, length))
        inputs = jax.device_put((x_BTD, params, spans_of(batch)))
        compiled, seconds = gradient.lower(*inputs).compile(), []
        for _ in range(1 + 2 * rounds):
            start = time.perf_counter()
            jax.block_until_ready(compiled(*inputs))
            seconds.append(time.perf_counter() - start)
        usage: Any = compiled.memory_analysis()
        scratch = usage.temp_size_in_bytes
        found[length] = {"seconds": float(np.median(seconds[1:])), "scratch_mib": scratch / 2**20}
    return {f"at_{length}": each for length, each in found.items()} | {
        f"{name}_ratio": found[4096][name] / found[512][name] for name in found[512]
    }


def measure(part: str, config: Config, questions: Sequence[Question], rounds: int) -> Any:
    if part == "growth":
        return growth(config, questions, rounds)
    if part == "lora":
        return training_speed.compare(config, questions, rounds, 1, training_only=True)
    from benchmarks import precision  # It brings PyTorch into this process.

    return precision.compare(config, questions[:500], rows=rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="A folder with DREAM's three JSON files.")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=3, help="For `precision`, the rows.")
    parser.add_argument("--shape", type=Path, default=SHAPE, help="Another config.json.")
    arguments = parser.parse_args()
    questions = dream_jax.load_questions(arguments.data, "train")
    results: dict[str, Any] = {"machine": measuring.versions()}
    with tempfile.TemporaryDirectory() as folder:
        lender = dream_jax.load_config("cpu", {"model.pretrained": False})
        load_backbone(lender).tokenizer.save(f"{folder}/tokenizer.json")
        Path(folder, "config.json").write_text(arguments.shape.read_text())
        config = dream_jax.load_config("cpu", {"model.backbone": folder, "model.pretrained": False})
        for part in arguments.parts:
            results[part] = measure(part, config, questions, arguments.rounds)
            arguments.output.write_text(json.dumps(results, indent=2) + "\n")
            print(part, json.dumps(results[part]), flush=True)


if __name__ == "__main__":
    main()
