"""Any system, from word matching to a fine-tuned decoder, behind one small interface."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dream_jax import files, runs
from dream_jax.config import Config, config_names, flatten, load_config, unflatten
from dream_jax.console import warn
from dream_jax.data.records import Record, to_questions
from dream_jax.data.types import Answer, Question, without_dialogues
from dream_jax.errors import UserError, unknown_name
from dream_jax.knowledge import resources
from dream_jax.lexical.systems import dswpp_answers, random_answers, rule_answers

NEURAL = ("decoder", "sar", "gar", "comatch")
LEARNED = (*NEURAL, "gbdtpp")  # Their scores are logits.

# A checkpoint opens on whatever hardware is at hand, not on the one that trained it.
_HARDWARE_KEYS = ("mesh.", "model.attention", "model.dtype", "model.scan_layers")
# These leave the weights as they are, so they may differ from a checkpoint's.
_READING_KEYS = ("name", "hide_dialogue", "model.max_tokens", "model.truncation", "train.row")


@dataclass(frozen=True)
class System:
    """Get one from `load`."""

    config: Config
    _score: Callable[[Sequence[Question]], list[Answer]] = field(repr=False)
    provenance: dict[str, Any]  # The checkpoint and the outside resources behind the scores.

    def answer(self, questions: Sequence[Question]) -> list[Answer]:
        """One answer for each question, in order."""
        if not questions:
            return []
        return self._score(without_dialogues(questions) if self.config.hide_dialogue else questions)

    def ask(self, dialogue: str | Sequence[str], question: str, options: Sequence[str]) -> Answer:
        """`dialogue` is a list of `Speaker: text` turns, or one text with a turn on each line."""
        return self.answer(to_questions([Record("ask", "1", dialogue, question, options, None)]))[0]


def load(source: files.PathLike | Config, overrides: Mapping[str, Any] | None = None) -> System:
    """Loads a config's name or file, a run folder (its best step) or RUN/checkpoints/STEP."""
    if isinstance(source, Config):
        return from_config(unflatten({**flatten(source), **(overrides or {})}))
    if source in config_names() or str(source).endswith(".py"):
        return from_config(load_config(str(source), overrides))
    if not files.as_path(source).exists():
        raise unknown_name("config or run folder", str(source), config_names())
    return from_checkpoint(runs.find_checkpoint(source), overrides or {})


def from_config(config: Config) -> System:
    if config.system in LEARNED and config.system != "decoder":
        raise UserError(f"{config.system} has to be trained. Run train, then give its checkpoint.")
    if config.system == "decoder" and config.model.score == "head":
        warn("This decoder is not trained, so its answers are chance. Give a checkpoint instead.")
    return _build(config, None)


def from_checkpoint(checkpoint: runs.Checkpoint, overrides: Mapping[str, Any]) -> System:
    return _build(checkpoint_config(checkpoint, overrides), checkpoint)


def checkpoint_config(checkpoint: runs.Checkpoint, overrides: Mapping[str, Any]) -> Config:
    saved = flatten(checkpoint.config)
    portable = {key: value for key, value in saved.items() if not key.startswith(_HARDWARE_KEYS)}
    config = unflatten({**portable, **overrides})
    allowed = _HARDWARE_KEYS + _READING_KEYS
    for key, value in flatten(config).items():
        if value != saved[key] and not key.startswith(allowed):
            raise UserError(
                f"config.{key} is fixed by the checkpoint. These can change: {', '.join(allowed)}."
            )
    return config


def _build(config: Config, checkpoint: runs.Checkpoint | None) -> System:
    origin = {"checkpoint": str(checkpoint.path), "step": checkpoint.step} if checkpoint else {}
    if config.system in NEURAL:
        from dream_jax.training.inference import NeuralScorer  # Imports Flax and Orbax.

        neural = NeuralScorer(config, checkpoint)
        return System(config, neural, origin | {"resources": neural.resources})
    if checkpoint:
        return classical(config, resources.from_checkpoint(checkpoint), checkpoint.model(), origin)
    return classical(config, resources.from_sources(config), {}, origin)


def classical(
    config: Config, knowledge: resources.Knowledge, fitted: dict[str, Any], origin: dict[str, Any]
) -> System:
    """A system that is not neural. `fitted` is what training found, which only GBDT++ needs."""
    provenance = origin | resources.provenance(config, knowledge)
    if provenance["left_out"]:
        warn(
            f"Left out for want of a config.knowledge source: {', '.join(provenance['left_out'])}."
        )
    score: Callable[[Sequence[Question]], list[Answer]]
    if config.system == "gbdtpp":
        from dream_jax.boosting.model import Boosted

        score = Boosted(config, knowledge, fitted)
        provenance["importance"] = fitted["importance"]
    elif config.system == "dswpp":
        from dream_jax.knowledge.vectors import Vectors

        vectors = Vectors(knowledge["vectors"]) if knowledge else None
        score = functools.partial(dswpp_answers, focused=config.features.speakers, vectors=vectors)
    elif config.system == "random":
        score = functools.partial(random_answers, seed=config.train.seed)
    else:
        score = functools.partial(rule_answers, config.system)
    return System(config, score, provenance)
