"""The time of one warm `ask`, against transformers reusing its key-value cache.

Each side starts from the text and ends with the options' log-likelihoods. Ours carries its LoRA
matrices, and transformers has none, as if they had been merged.
"""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

import dream_jax
from benchmarks.measuring import Isolated, spread
from dream_jax.data.types import Question
from dream_jax.storage import hub

_PLAIN_LIKELIHOOD = {"model.likelihood_init": 1, "model.spell_speakers": False}


class Ours:
    """As a program would use it, with none of the commands' settings."""

    def __init__(self, recipe: str, overrides: Mapping[str, Any]):
        self.system = dream_jax.load(recipe, {**overrides, **_PLAIN_LIKELIHOOD})

    def ask(self, turns: list[str], question: str, options: Sequence[str]) -> Sequence[float]:
        return self.system.ask(turns, question, options).scores


class Theirs:
    """Reads the dialogue and the question once, and then all the options in one batch."""

    def __init__(self, backbone: str):
        import torch
        import transformers

        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        dtype = torch.bfloat16 if self.device == "cuda" else torch.float32
        model = transformers.AutoModelForCausalLM.from_pretrained(backbone, dtype=dtype)
        self.model, self.tokenizer = model.to(self.device), hub.find_model(backbone).tokenizer()

    def ask(self, turns: list[str], question: str, options: Sequence[str]) -> Sequence[float]:
        import torch

        text = "\n".join([*turns, f"Question: {question}", "Answer:"])
        prompt = self.tokenizer.encode(text).ids
        answers = [self.tokenizer.encode(f"{text} {x}").ids[len(prompt) :] for x in options]
        width = max(map(len, answers))
        targets = torch.tensor([x + [-100] * (width - len(x)) for x in answers], device=self.device)
        with torch.inference_mode():
            before = torch.tensor([prompt[:-1]], device=self.device)
            cache = self.model.base_model(before, use_cache=True).past_key_values
            cache.batch_repeat_interleave(len(options))
            inputs = torch.nn.functional.pad(targets[:, :-1].clamp(min=0), (1, 0), value=prompt[-1])
            logits = self.model(inputs, past_key_values=cache, use_cache=True).logits.float()
            losses = torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), targets.flatten(), reduction="none"
            )
            return (-losses.view_as(targets).sum(1)).tolist()


def compare(
    recipe: str, overrides: Mapping[str, Any], questions: Sequence[Question], rounds: int
) -> dict[str, Any]:
    """On five questions from the middle fifth by length. Each one's time is a median of rounds."""
    asked = sorted(
        ((list(map(str, q.dialogue.turns)), q.text, q.options) for q in questions),
        key=lambda each: len(" ".join([*each[0], each[1], *each[2]])),
    )
    backbone = dream_jax.load_config(recipe, overrides).model.backbone
    found = defaultdict(list)
    with (
        closing(Isolated("benchmarks.ask:Ours", recipe, overrides)) as ours,
        closing(Isolated("benchmarks.ask:Theirs", backbone)) as peer,
    ):
        for share in np.linspace(0.4, 0.6, 5):
            one = asked[int(share * len(asked))]
            (first, scores), expected = ours.timed("ask", *one), peer("ask", *one)
            times = [[side.timed("ask", *one)[0] for side in (ours, peer)] for _ in range(rounds)]
            seconds, their_seconds = map(statistics.median, zip(*times, strict=True))
            for name, value in {
                "vs_transformers": their_seconds / seconds,
                "seconds": seconds,
                "transformers_seconds": their_seconds,
                "first_seconds": first,
                "difference": float(np.abs(np.subtract(scores, expected)).max()),
            }.items():
                found[name].append(value)
    return {name: spread(values) for name, values in found.items()}
