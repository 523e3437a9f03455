"""An export's small files: settings for transformers 4 and 5, the record, score.py, the README."""

import inspect
import re
from importlib import resources
from typing import Any

from dream_jax.choice.choice_learner import ChoiceLearner
from dream_jax.config import flatten
from dream_jax.console import warn
from dream_jax.data import speakers
from dream_jax.data.types import Turn
from dream_jax.errors import UserError
from dream_jax.prompting.backbone import BUILT_IN, Backbone
from dream_jax.prompting.chat import chat_frames
from dream_jax.storage import hub

FORMAT_VERSION = 3

_ROLES = ("bos", "eos", "pad", "unk")
_README = """\
# A multiple-choice reader on {backbone}

This is {what}, trained by dream_jax.

    pip install torch transformers{peft}
    python score.py QUESTIONS.jsonl

Each line of the file is one question:

    {{"dialogue": ["M: Tea?", "W: Coffee, please."], "question": "What does the woman want?", \
"choice": ["Tea.", "Coffee."]}}

For each, `score.py` prints a JSON list with the options' scores, and the highest is the answer.
They are the scores of `dream-jax evaluate` in float32, with the options in their given order. The
network alone gives other scores, since the head is part of them.

| File | What it holds |
|---|---|
| `score.py`, `speakers.py` | How a question becomes tokens, and the model's output a score |
| `head.safetensors` | The head, the weights of the log-likelihood, and any speaker embeddings |
| `dream_jax.json` | The run's config and prompt, and the SHA-256 of each other file |
"""


def model_config(backbone: Backbone, rows: int) -> dict[str, Any]:
    # transformers loads every tensor in this type, and only float32 keeps the trained ones whole.
    config: dict[str, Any] = backbone.config | dict.fromkeys(["dtype", "torch_dtype"], "float32")
    config["vocab_size"] = rows
    if not backbone.architecture.causal:  # They describe the head that it had.
        return {k: x for k, x in config.items() if not re.search("label|architectures", k)}
    # transformers 4 does not read `rope_parameters`, and would silently use its default base.
    if (rope := config.get("rope_parameters")) and not config.get("rope_scaling"):
        if "rope_theta" in (near := rope.get("sliding_attention") or {}):
            config["rope_local_base_freq"] = near["rope_theta"]
        rope = rope.get("full_attention") or rope
        config |= {key: rope[key] for key in rope.keys() & {"rope_theta"}}
        if rope.get("rope_type", rope.get("type", "default")) != "default":
            config["rope_scaling"] = {key: x for key, x in rope.items() if key != "rope_theta"}
    return config


def text_settings(backbone: Backbone) -> dict[str, dict[str, Any]]:
    """tokenizer_config.json and generation_config.json."""
    own, generation = backbone.text_settings or _read_again(backbone)
    added = backbone.tokenizer.get_added_tokens_decoder()
    special = {n: token.content for n, token in added.items() if token.special}
    ids = {f"{role}_token_id": backbone.config.get(f"{role}_token_id") for role in _ROLES}
    # Some tokenizers, such as GPT-2's, leave their special tokens to their class's defaults.
    found: dict[str, Any]
    found = {key.removesuffix("_id"): special.get(x) for key, x in ids.items() if type(x) is int}
    unknown = getattr(backbone.tokenizer.model, "unk_token", None)
    is_gpt2 = backbone.config["model_type"] == "gpt2"
    found["unk_token"] = found.get("eos_token") if is_gpt2 else unknown
    found |= own | (backbone.chat or {})

    def content(token: Any) -> str | None:
        """Naming a token that the tokenizer lacks would add it, beyond the model's table."""
        text = token.get("content") if isinstance(token, dict) else token
        is_known = isinstance(text, str) and backbone.tokenizer.token_to_id(text) is not None
        return text if is_known else None

    settings = {key: content(x) for key, x in found.items() if key.endswith("_token")}
    # transformers 5 saves this list under a key that stops version 4.
    others = found.get("additional_special_tokens") or found.get("extra_special_tokens") or []
    segments = ["token_type_ids"] * (backbone.architecture.segments > 1)
    kept = ("chat_template", "model_max_length", "padding_side", "clean_up_tokenization_spaces")
    return {
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", *segments, "attention_mask"],
            "additional_special_tokens": list(filter(None, map(content, others))),
            **{key: x for key, x in settings.items() if x},
            **{key: found[key] for key in kept if key in found},
        },
        "generation_config.json": generation or {k: x for k, x in ids.items() if x is not None},
    }


def _read_again(backbone: Backbone) -> tuple[dict[str, Any], dict[str, Any]]:
    """For a checkpoint that does not carry them."""
    if backbone.name in BUILT_IN:
        return {}, {}
    try:
        model = hub.find_model(backbone.name, backbone.revision, weights=False)
    except UserError as error:
        warn(f"{error} So the export has only the special tokens that the checkpoint names.")
        return {}, {}
    return model.tokenizer_settings(), model.generation_settings()


def record(learner: ChoiceLearner) -> dict[str, Any]:
    backbone, config, prompter = learner.backbone, learner.config, learner.prompter
    arch, wording = backbone.architecture, prompter.wording
    frames = wording.frames
    if wording.prompt.chat and backbone.chat:
        frames = chat_frames(backbone.chat, len(wording.shots), backbone.name)
    opening = wording._replace(frames=["\0"] * len(frames)).opening()
    needs = [f"field {name}" for name in config.added("fields")]
    heads = config.added("heads").items()
    needs += [f"head {x}" for x, head in heads if head.score or x in ("linear", "likelihood")]
    needs += [f"prompt {name}" for name in config.added("prompts") if name == config.model.prompt]
    return {
        "format_version": FORMAT_VERSION,
        "added_token_ids": list(range(arch.vocabulary, learner.shapes["tokens"][0])),
        "norm_offset": arch.norm_offset,
        "norm_epsilon": arch.norm_epsilon,
        "pooling": learner.pooler and ("mean" if learner.pooler.takes_mean else "first"),
        "needs_plugins": ", ".join(needs),
        "prompt": {
            "frames": frames,  # The last follows the question.
            "after_frames": opening.split("\0")[1:],  # The shots and their answers.
            **{
                key: getattr(prompter, key)
                for key in ("start", "closing", "delimiter", "end", "budget")
            },
        },
        "resources": learner.resources,
        "shots": backbone.shots,
        "config": flatten(config),
    }


def scripts(backbone: Backbone, adapter: bool) -> dict[str, str]:
    """They run without dream_jax. The rules for speakers are copied, so that there is one set."""
    score = (resources.files(__package__) / "exported_score.py").read_text(encoding="utf-8")
    turn = f"from dataclasses import dataclass\n\n\n{inspect.getsource(Turn)}\n"
    what = "a LoRA adapter for PEFT" if adapter else "a model for transformers 4 and 5"
    return {
        "score.py": score.replace("from dream_jax.data.speakers ", "from speakers "),
        "speakers.py": inspect.getsource(speakers).replace(
            "from dream_jax.data.types import Turn\n", turn
        ),
        "README.md": _README.format(backbone=backbone.name, what=what, peft=" peft" * adapter),
    }
