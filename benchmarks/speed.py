"""Measures everything in docs/performance.md that a CPU can. Run it on an idle machine.

Example:
  python -m benchmarks.speed --data=FOLDER --output=speed.json --parts=ftlmpp,scorer
"""

import argparse
import json
from pathlib import Path
from typing import Any

import dream_jax
from benchmarks import (
    ask,
    harness,
    host_speed,
    many_checkpoints,
    measuring,
    train_command,
    training_speed,
)

PARTS = ["ftlmpp", "scorer", "launch", "growth", "lora", "encoder", "ask", "memory"]
PARTS += ["checkpoints", "precision", "harness"]


def measure(part: str, arguments: argparse.Namespace) -> dict[str, Any]:
    data, rounds = arguments.data, arguments.rounds
    backbone = {"model.backbone": arguments.backbone} if arguments.backbone else {}
    if part in ("ftlmpp", "lora"):
        config = dream_jax.load_config("cpu" if part == "lora" else part, backbone)
        questions, effort = dream_jax.load_questions(data, "train"), (rounds, arguments.batches)
        found = training_speed.compare(config, questions, *effort, arguments.training_only)
        return {"lora": found} if part == "lora" else found
    if part == "encoder":
        settings = {"model.backbone": "FacebookAI/roberta-base", "train.rows": 4} | backbone
        questions, effort = dream_jax.load_questions(data, "train"), (rounds, arguments.batches)
        return {"encoder": training_speed.compare_encoder(settings, questions, *effort)}
    if part == "checkpoints":
        return {"checkpoints": many_checkpoints.measure(data, backbone)}
    if part == "ask":
        return {"ask": ask.compare("cpu", backbone, dream_jax.load_questions(data, "dev"), rounds)}
    if part == "memory":
        short = backbone | {"train.max_steps": max(rounds, 2), "train.eval_questions": 1}
        return {"memory": train_command.measure("overnight", short, data, arguments.tree)}
    if part == "precision":
        from benchmarks import precision  # It brings PyTorch into this process.

        return {"precision": precision.measure(data, rows=2 * rounds)}
    if part == "scorer":
        ratio = host_speed.scorer_vs_loops(data, 2 * rounds + 1)
        whole = {name: host_speed.whole_process(data, name, rounds) for name in ("dsw", "dswpp")}
        return {
            "scorer_vs_loops": ratio["median"],
            "scorer_vs_loops_spread": ratio,
            "whole_process_seconds": whole,
        }
    if part == "harness":
        return harness.measure(data, rounds)
    if part == "launch":
        return {
            "second_launch_seconds": host_speed.second_launch(data),
            "host_milliseconds_for_256_rows": host_speed.batch_milliseconds(data),
        }
    return {"growth": host_speed.growth(data)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="DREAM's three JSON files.")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--rounds", type=int, default=3, help="For `memory`, the steps.")
    parser.add_argument("--batches", type=int, default=2, help="Trained on in each round.")
    parser.add_argument("--training_only", action="store_true", help="For `ftlmpp` and `lora`.")
    parser.add_argument("--backbone", help="In place of each part's own.")
    parser.add_argument("--tree", type=Path, help="Another checkout, for `memory` to run.")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts.split(",")) - set(PARTS):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {PARTS}")
    results: dict[str, Any] = {"machine": measuring.versions()}
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts.split(","):
        print(f"Measuring {part}...", flush=True)
        results |= (found := measure(part, arguments))
        arguments.output.write_text(json.dumps(results, indent=2) + "\n")
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
