"""Writes a decoder's checkpoint as a Hugging Face folder, with LoRA merged."""

import numpy as np
from safetensors.numpy import save_file

from dream_jax import systems
from dream_jax.config import flatten
from dream_jax.decoder.backbone import Backbone
from dream_jax.decoder.learner import DecoderLearner
from dream_jax.decoder.weights import hugging_face_tensors
from dream_jax.errors import UserError
from dream_jax.nn.learner import Neural
from dream_jax.storage import files, runs
from dream_jax.training.inference import NeuralScorer

FORMAT_VERSION = 1


def export(checkpoint: runs.Checkpoint, output: files.PathLike) -> None:
    """docs/backbones.md shows how to score with the result in PyTorch."""
    folder = files.as_path(output)
    if checkpoint.config.system != "decoder":
        raise UserError(f"{checkpoint.path} holds no decoder, and only a decoder can be exported.")
    if files.is_remote(folder) or (folder.exists() and any(folder.iterdir())):
        raise UserError(f"Cannot export to {folder}. Name a new or empty folder on a local disk.")
    config = systems.checkpoint_config(checkpoint, {"model.dtype": "float32"})
    model, backbone = config.model, Backbone.from_json(checkpoint.model(), config)
    values = {
        name: np.asarray(x)
        for name, x in NeuralScorer(
            Neural(DecoderLearner.new, DecoderLearner.saved), config, checkpoint
        ).params.items()
    }

    for layer in [name.removesuffix("lora_a") for name in values if name.endswith("lora_a")]:
        update = values.pop(layer + "lora_a") @ values.pop(layer + "lora_b")
        values[layer + "kernel"] = (
            values[layer + "kernel"] + model.lora_alpha / model.lora_rank * update
        )
    extras = {name: x for name, x in values.items() if name in ("speakers", "likelihood")}
    extras["head"] = values["head"] * np.float32(model.head_scale)

    added = range(backbone.architecture.vocabulary, len(values["tokens"]))
    their_config = backbone.config | {"vocab_size": len(values["tokens"]), "dtype": "float32"}
    their_config.pop("torch_dtype", None)
    folder.mkdir(parents=True, exist_ok=True)
    tensors = dict(hugging_face_tensors(values, backbone.architecture))
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    save_file(extras, folder / "head.safetensors")
    files.write_text(folder / "tokenizer.json", backbone.tokenizer.to_str())
    files.write_json(
        folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"}
    )
    record = {"format_version": FORMAT_VERSION, "added_token_ids": list(added)}
    files.write_json(folder / "dream_jax.json", record | {"config": flatten(config)})
    files.write_json(folder / "config.json", their_config)  # Last: it marks the folder as a model.
