"""Measures everything in docs/performance.md that a CPU can. Run it on an idle machine.

Example:
  python -m benchmarks.speed --data=FOLDER --output=speed.json --parts=ftlmpp,scorer
"""

import argparse
import importlib.metadata
import json
import os
import platform
from pathlib import Path
from typing import Any

import dream_jax
from benchmarks import decoder_speed, harness, host_speed

PARTS = ("ftlmpp", "scorer", "launch", "growth", "lora", "harness")


def measure(part: str, data: Path, rounds: int, batches: int) -> dict[str, Any]:
    if part in ("ftlmpp", "lora"):
        config = dream_jax.load_config("cpu" if part == "lora" else part)
        questions = dream_jax.load_questions(data, "train")
        found = decoder_speed.compare(config, questions, rounds, batches, compile_peer=True)
        return {"lora": found} if part == "lora" else found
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
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batches", type=int, default=2, help="Trained on in each round.")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts.split(",")) - set(PARTS):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {PARTS}")
    versions = {name: importlib.metadata.version(name) for name in ("jax", "torch", "transformers")}
    results = {"machine": {"cores": os.cpu_count(), "kind": platform.machine(), **versions}}
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts.split(","):
        print(f"Measuring {part}...", flush=True)
        results |= measure(part, arguments.data, arguments.rounds, arguments.batches)
        arguments.output.write_text(json.dumps(results, indent=2) + "\n")
    medians = results | {f"lora.{k}": v for k, v in results.get("lora", {}).items()}
    print(json.dumps({k: v for k, v in medians.items() if isinstance(v, float)}, indent=2))


if __name__ == "__main__":
    main()
