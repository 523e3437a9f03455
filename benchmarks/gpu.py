"""The first thing to run on a real GPU: checks the kernels, trains two recipes, and times the peer.

It needs no network. The weights are random, and the tokenizer is trained on the data.

Example:
  python -m benchmarks.gpu --data=FOLDER --output=gpu.json
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from tokenizers.implementations import ByteLevelBPETokenizer

import dream_jax
from benchmarks import decoder_speed
from benchmarks.measuring import Isolated
from dream_jax.choice.backbone import BUILT_IN
from dream_jax.config import Config, flatten
from dream_jax.data.types import Question

PARTS = ("checks", "ftlmpp", "peer", "gpu", "ftlmpp_fused")
_SHAPES = Path(__file__).parent / "shapes"


def write_backbone(folder: Path, shape: dict[str, Any], questions: Sequence[Question]) -> str:
    texts = {str(turn) for question in questions for turn in question.dialogue.turns}
    texts |= {" ".join([question.text, *question.options]) for question in questions}
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(iter(sorted(texts)), shape["vocab_size"], show_progress=False)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(shape))
    return str(folder)


def train(config: Config, data: str, workdir: Path) -> dict[str, Any]:
    """Runs the `train` command itself. Medians leave out the few steps that compile."""
    flags = [f"--config.{key}={value}" for key, value in flatten(config).items()]
    flags += [f"--config={config.name}", f"--data={data}", f"--workdir={workdir}"]
    subprocess.run([sys.executable, "-m", "dream_jax.launch.main", "train", *flags], check=True)
    records = list(map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines()))
    steps = [record for record in records if "loss" in record]
    names = [k for k in ("seconds", "tokens_per_second", "fill", "mfu") if k in steps[-1]]
    return {name: statistics.median(step[name] for step in steps) for name in names} | {
        "memory_gib": steps[-1].get("memory_gib"),
        "losses": [step["loss"] for step in steps],
    }


def measure(
    data: str, folder: Path, parts: Sequence[str], tiny: bool, rows: int = 32
) -> Iterator[tuple[str, dict[str, Any]]]:
    questions = dream_jax.load_questions(data, "train")

    def recipe(name: str, shape: str, toy: str, settings: dict[str, Any]) -> Config:
        sizes = BUILT_IN[toy] if tiny else json.loads((_SHAPES / shape / "config.json").read_text())
        settings = {"train.max_steps": 30, "train.eval_questions": 50} | settings
        if tiny:
            settings |= {"train.max_steps": 2, "train.rows": 2, "train.row_length": 256}
        settings["model.backbone"] = write_backbone(folder / shape, sizes, questions)
        return dream_jax.load_config(name, settings | {"model.pretrained": False})

    ftlmpp = recipe("ftlmpp", "gpt2", "tiny-gpt2", {"train.rows": rows})
    lora = recipe("gpu", "qwen3-1.7b", "tiny-llama", {})
    fused = dream_jax.load_config("ftlmpp", flatten(ftlmpp) | {"model.attention_dropout": 0})
    for part in parts:
        start = time.perf_counter()
        if part == "checks":
            with closing(Isolated("benchmarks.gpu_checks:Checks", questions, folder)) as checks:
                found = checks("run", {"ftlmpp": ftlmpp} | ({} if tiny else {"gpu": lora}))
        elif part == "peer":
            effort = (1, 1) if tiny else (3, 3)
            found = decoder_speed.compare(ftlmpp, questions, *effort, compile_peer=not tiny)
        else:
            config = {"ftlmpp": ftlmpp, "gpu": lora, "ftlmpp_fused": fused}[part]
            found = train(config, data, folder / f"run-{part}")
        yield part, found | {"wall_seconds": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="sample", help="A folder with DREAM's three JSON files.")
    parser.add_argument("--output", type=Path, required=True, help="Written after each part.")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:4])
    parser.add_argument("--rows", type=int, nargs="+", default=[32], help="The largest is used.")
    parser.add_argument("--peak_tflops", type=float, default=989, help="An H100's, in bfloat16.")
    parser.add_argument("--tiny", action="store_true", help="A toy size, to try this on a CPU.")
    arguments, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch shares the card.
        # So that the peer's part finds the steps that `train` has compiled.
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{folder}/compiled")
        sizes = arguments.tiny, max(arguments.rows)
        for part, found in measure(arguments.data, Path(folder), arguments.parts, *sizes):
            if part == "peer":
                found["share_of_peak"] = found["useful_gflops"] / arguments.peak_tflops / 1e3
            results[part] = found
            arguments.output.write_text(json.dumps(results, indent=2) + "\n")
    print(json.dumps(results, indent=2))
    raise SystemExit(not results.get("checks", {}).get("passed", True))


if __name__ == "__main__":
    main()
