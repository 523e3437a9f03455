"""This is a multiple-choice reader that dream_jax trained.

    pip install torch transformers peft
    python score.py QUESTIONS.jsonl

Each line of the file is one question:

    {"dialogue": ["M: Tea?", "W: No."], "question": "Who offers?", "choice": ["He.", "She."]}

For each, `score.py` prints a JSON list of the options' scores, as `dream-jax evaluate` gives them
in float32 with the options in their given order. The network alone gives other scores: they also
depend on `head.safetensors`, and on the prompt that `dream_text/` writes from `dream_jax.json`.
"""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer

from dream_jax.data.types import Question, without_dialogues
from dream_jax.errors import UserError
from dream_jax.prompting.prompter import PairPrompter, Prompter
from dream_jax.prompting.prompts import TextModel
from dream_jax.prompting.trees import PARTS

Row = dict[str, torch.Tensor]  # One option's sequence: each token, its part, and its marks.


class Scorer:
    def __init__(self, folder: Path):
        record = json.loads((folder / "dream_jax.json").read_text(encoding="utf-8"))
        if record["needs_plugins"]:
            raise SystemExit(f"Only dream_jax can run this model's {record['needs_plugins']}.")
        self.config: Any = SimpleNamespace(added=lambda table: {})
        for key, value in record["config"].items():
            section, _, name = key.rpartition(".")
            owner = (
                vars(self.config).setdefault(section, SimpleNamespace()) if section else self.config
            )
            setattr(owner, name, value)
        self.second_segment = record["second_segment"]
        self.arch = arch = SimpleNamespace(**record["architecture"])
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        backbone = TextModel(
            architecture=arch, tokenizer=tokenizer, shots=record["shots"], **record["backbone"]
        )
        self.prompter = (Prompter if arch.causal else PairPrompter)(backbone, self.config)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = load_model(folder, arch.causal).to(device).eval()
        self.extra = load_file(folder / "head.safetensors", device)

    @torch.no_grad()
    def __call__(self, dialogue: Any, question: str, options: list[str]) -> list[float]:
        asked = [Question.from_text(dialogue, question, options)]
        asked = without_dialogues(asked) if self.config.hide_dialogue else asked
        (tree,), scores = self.prompter.trees(asked), []
        for n, weight in enumerate(tree.branches[0].option_weights):
            path = tree.path(n, [*self.prompter.fields, "part"])
            row = {name: torch.tensor(x, device=self.model.device) for name, x in path.items()}
            scores.append(self.decoded(row, weight) if self.arch.causal else self.encoded(row))
        return scores

    def with_speakers(self, layers: Any, row: Row) -> Any:
        """Their vectors are added to the input of the first layer that was trained."""
        table = self.model.get_input_embeddings()
        voices: Any = 0
        if "speakers" in self.extra:
            unmarked = table.weight[:1]
            if self.config.model.speaker_method != "three_segments":
                unmarked = torch.zeros_like(unmarked)
            voices = torch.cat([unmarked, self.extra["speakers"]])[row["speakers"]]
        if self.arch.causal and not self.config.model.frozen_layers:  # Gemma 4 reads these twice.
            return table.register_forward_hook(lambda _, x, y: y + voices)
        first = layers[self.config.model.frozen_layers]
        return first.register_forward_pre_hook(lambda _, x: (x[0] + voices, *x[1:]))

    def decoded(self, row: Row, likelihood_weight: float) -> float:
        body, extra, seen = self.model.get_decoder(), self.extra, []
        layers = body.h if hasattr(body, "h") else body.layers
        norm = getattr(body, "ln_f", getattr(body, "norm", None))
        option = row["token"][row["part"] == PARTS.index("option")]
        if norm:  # The head reads the final norm's output without its gain and bias.
            watching = norm.register_forward_pre_hook(lambda _, x: seen.append(x[0][0, -1]))
        else:
            watching = body.register_forward_hook(lambda _, x, y: seen.append(y[0][0, -1]))
        with self.with_speakers(layers, row), watching:
            logits = self.model(row["token"][None], logits_to_keep=len(option) + 1).logits
        last = seen[0]
        if norm:
            last = last - last.mean() if isinstance(norm, torch.nn.LayerNorm) else last
            last = last * (last.square().mean() + self.arch.norm_epsilon).rsqrt()
        total = last @ extra["head"]
        if "likelihood" in extra:
            log_probs = logits[0, -len(option) - 1 : -1].log_softmax(-1)
            likelihood = likelihood_weight * log_probs[range(len(option)), option].sum()
            total += extra["likelihood"][0] * likelihood + extra["likelihood"][1] * len(option)
        return total.item()

    def encoded(self, row: Row) -> float:
        body, part, opening = self.model.base_model, row["part"], 0
        shape, position = body.config, torch.arange(len(part), device=part.device)
        sees = torch.ones(len(part), len(part), dtype=torch.bool, device=part.device)
        if self.config.model.share_dialogue:
            # A piece sees itself and those before it. An option opens with its own first token.
            sees, opening = part[:, None] >= part, int((part < PARTS.index("option")).sum())
            position[opening:] -= 1
            position[opening] = 0
        inputs: dict[str, Any] = {
            "attention_mask": sees[None, None],
            "position_ids": position[None],
        }
        if is_modern := shape.model_type == "modernbert":
            near = sees & ((position[:, None] - position).abs() <= shape.local_attention // 2)
            masks = {"full_attention": sees[None, None], "sliding_attention": near[None, None]}
            inputs["attention_mask"] = masks
        else:
            is_second = (part >= PARTS.index("question")) & (position > 0)
            inputs["token_type_ids"] = (is_second & self.second_segment)[None].long()
            if "roberta" in shape.model_type:
                inputs["position_ids"] = position[None] + shape.pad_token_id + 1
        with self.with_speakers(body.layers if is_modern else body.encoder.layer, row):
            hidden = body(row["token"][None], **inputs)[0]
        if not is_modern:
            return self.model.classifier(body.pooler(hidden[:, opening:])).item()
        pooled = hidden.mean(1) if shape.classifier_pooling == "mean" else hidden[:, opening]
        return self.model.classifier(self.model.head(pooled)).item()


def load_model(folder: Path, causal: bool) -> Any:
    kind: Any = (
        transformers.AutoModelForCausalLM if causal else transformers.AutoModelForMultipleChoice
    )
    options: dict[str, Any] = {} if causal else {"attn_implementation": "sdpa"}
    if not (folder / "adapter_config.json").exists():
        return kind.from_pretrained(folder, **options)
    import peft

    settings = peft.PeftConfig.from_pretrained(str(folder))
    if settings.auto_mapping:
        kind = getattr(transformers, settings.auto_mapping["base_model_class"])
    # An encoder's base may have a head of another size, which the adapter replaces.
    options |= {"revision": settings.revision, "ignore_mismatched_sizes": not causal}
    base = kind.from_pretrained(settings.base_model_name_or_path, dtype=torch.float32, **options)
    return peft.PeftModel.from_pretrained(base, str(folder)).merge_and_unload()


def main() -> None:
    if len(sys.argv) != 2 or not os.path.exists(path := sys.argv[1]):
        raise SystemExit(__doc__)
    scorer = Scorer(Path(__file__).parent)
    with open(path, encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    row = json.loads(line)
                    options = row["options"] if "options" in row else row["choice"]
                    print(json.dumps(scorer(row["dialogue"], row["question"], options)), flush=True)
            except (UserError, KeyError, TypeError, ValueError) as error:
                cause = f"it has no {error}." if isinstance(error, KeyError) else error
                raise SystemExit(f"{path}, line {number}: {cause}") from None


if __name__ == "__main__":
    main()
