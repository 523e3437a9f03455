"""Multiple-choice reading comprehension over dialogues.

The names below are the whole public API; docs/python.md describes them. Each is imported on
first use, so that `dream-jax --help` does not wait for JAX.
"""

from importlib import import_module
from typing import Any

from dream_jax.version import VERSION as __version__

_HOMES = {
    "Config": "config",
    "UserError": "errors",
    "evaluate": "workflows.runner",
    "load": "systems",
    "load_config": "configs",
    "load_questions": "data.sources",
    "train": "workflows.train",
    # What a plug-in is made of.
    "Adapter": "transformer.adapters",
    "Answer": "data.types",
    "Classical": "systems",
    "Family": "decoder.families",
    "Head": "choice.heads",
    "Input": "prompting.marks",
    "Learner": "nn.learner",
    "LossTerm": "choice.losses",
    "Model": "training.objectives",
    "Neural": "nn.learner",
    "Outputs": "choice.outputs",
    "Piece": "prompting.marks",
    "Plugin": "plugins",
    "Prompt": "prompting.prompts",
    "Question": "data.types",
    "TokenField": "prompting.marks",
    "Turn": "data.types",
    "WordExamples": "readers.examples",
    "lora": "transformer.adapters",
}
__all__ = [*_HOMES, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dream_jax' has no attribute '{name}'")
    return getattr(import_module(f"dream_jax.{_HOMES[name]}"), name)
