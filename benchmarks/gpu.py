"""The first thing to run on a real GPU: checks the kernels, and times a job beside PyTorch.

It needs no network. The weights are random, and the tokenizer is trained on the data. A part that
fails is recorded, and the others still run.

Example:
  python -m benchmarks.gpu --data=FOLDER --output=gpu.json
"""

import argparse
import json
import os
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from tokenizers import processors
from tokenizers.implementations import ByteLevelBPETokenizer

import dream_jax
from benchmarks import ask, job, train_command, training_speed
from benchmarks.measuring import Isolated, versions
from dream_jax.choice.backbone import BUILT_IN
from dream_jax.data.types import Question
from dream_jax.encoder.families import ENCODERS

PARTS = ("checks", "job", "lora", "ask", "peer", "encoder", "ftlmpp", "ftlmpp_fused")
_SHAPES = Path(__file__).parent / "shapes"
# Each recipe's shapes, their toy form, and the type that its real weights are stored in.
_BACKBONES = {
    "ftlmpp": ("gpt2", "tiny-gpt2", "float32"),
    "gpu": ("qwen3-1.7b", "tiny-llama", "bfloat16"),
    "encoder": ("roberta-large", "tiny-bert", "float32"),
}


def write_backbone(
    folder: Path, shape: dict[str, Any], dtype: str, questions: Sequence[Question]
) -> None:
    import torch
    import transformers

    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        config = transformers.AutoConfig.for_model(**shape)
        is_encoder = shape["model_type"] in ENCODERS
        kind = "AutoModelForMultipleChoice" if is_encoder else "AutoModelForCausalLM"
        getattr(transformers, kind).from_config(config, dtype=dtype).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(shape))
    texts = {f"{turn}\n" for question in questions for turn in question.dialogue.turns}
    texts |= {f"Question: {each.text}\nAnswer: {' '.join(each.options)}" for each in questions}
    tokenizer = ByteLevelBPETokenizer()
    special = ["[CLS]", "[PAD]", "[SEP]"] * is_encoder
    tokenizer.train_from_iterator(
        iter(sorted(texts)), shape["vocab_size"], show_progress=False, special_tokens=[*special]
    )
    if is_encoder:
        tokenizer.post_processor = processors.RobertaProcessing(("[SEP]", 2), ("[CLS]", 0))
    tokenizer.save(str(folder / "tokenizer.json"))


def measure(
    data: str, folder: Path, parts: Sequence[str], tiny: bool
) -> Iterator[tuple[str, dict[str, Any]]]:
    questions = dream_jax.load_questions(data, "train")
    sizes: dict[str, Any] = {"train.rows": 2, "train.row_length": 256} if tiny else {}
    settings = {name: {"model.backbone": str(folder / name)} | sizes for name in _BACKBONES}
    settings["ftlmpp"].setdefault("train.rows", 32)
    settings["encoder"].setdefault("train.rows", 16)
    decoders = ["ftlmpp", "gpu"]

    def write(name: str) -> None:
        real, toy, dtype = _BACKBONES[name]
        shape = BUILT_IN[toy] if tiny else json.loads((_SHAPES / real / "config.json").read_text())
        Isolated("benchmarks.gpu:write_backbone", folder / name, shape, dtype, questions).close()

    def check(name: str) -> dict[str, Any]:
        config = dream_jax.load_config(name, settings[name])
        with closing(Isolated("benchmarks.gpu_checks:Checks", config, questions)) as checks:
            return checks("run")

    def run(part: str) -> dict[str, Any]:
        name = "gpu" if part in ("lora", "ask") else "ftlmpp"
        if part == "checks":
            with ThreadPoolExecutor() as pool:  # Nothing in it is timed.
                found = dict(zip(decoders, pool.map(check, decoders), strict=True))
            return found | {"passed": all(each["passed"] for each in found.values())}
        if part == "job":
            return job.compare("gpu", settings["gpu"] | ({"train.epochs": 1} if tiny else {}), data)
        if part == "ask":
            return ask.compare(name, settings[name], questions, 1 if tiny else 9)
        effort = 1 if tiny else 3
        if part == "encoder":
            return training_speed.compare_encoder(settings[part], questions, effort, effort)
        if part in ("lora", "peer"):
            config = dream_jax.load_config(name, settings[name])
            return training_speed.compare(config, questions, effort, effort, part == "lora")
        short = {"train.max_steps": 2 if tiny else 30, "train.eval_questions": 50}
        fused = {"model.attention_dropout": 0} if part == "ftlmpp_fused" else {}
        return train_command.measure(name, settings[name] | short | fused, data)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, settings if "encoder" in parts else decoders))
    for part in parts:
        start = time.perf_counter()
        try:
            found = run(part)
        except Exception:
            found = {"passed": False, "error": traceback.format_exc()}
        yield part, found | {"wall_seconds": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="sample", help="A folder with DREAM's three JSON files.")
    parser.add_argument("--output", type=Path, required=True, help="Written after each part.")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:5])
    parser.add_argument("--tiny", action="store_true", help="A toy size, to try this on a CPU.")
    arguments, results = parser.parse_args(), {"machine": versions()}
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch shares the card.
        for part, found in measure(arguments.data, Path(folder), arguments.parts, arguments.tiny):
            results[part] = found
            arguments.output.write_text(json.dumps(results, indent=2) + "\n")
            print(part, json.dumps(found), found.get("error", ""), flush=True)
    if failed := [part for part, found in results.items() if not found.get("passed", True)]:
        raise SystemExit(f"These parts failed: {' '.join(failed)}. See {arguments.output}.")


if __name__ == "__main__":
    main()
