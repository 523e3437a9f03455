"""The table of systems, from word matching to a fine-tuned decoder, and how any is loaded.

A record's functions import their libraries when called, since Flax and LightGBM take seconds.
"""

import functools
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dream_jax import plugins as plugin_files
from dream_jax.config import (
    Config,
    Is,
    config_names,
    flatten,
    load_config,
    tagged,
    unflatten,
    with_plugins,
)
from dream_jax.console import warn
from dream_jax.data.option_order import answer_rotated
from dream_jax.data.records import Record, to_questions
from dream_jax.data.types import Answer, Question, without_dialogues
from dream_jax.errors import UserError, unknown_name
from dream_jax.evaluation import calibration
from dream_jax.knowledge import resources
from dream_jax.knowledge.resources import Knowledge
from dream_jax.lexical.rules import dswpp_answers, random_answers, rule_answers
from dream_jax.nn.learner import Learner, Neural
from dream_jax.storage import files, runs

Score = Callable[[Sequence[Question]], list[Answer]]
Fitted = dict[str, Any]  # What training found, as JSON.


class Classical(NamedTuple):
    """A system that is not neural. With `fit` it has to be trained, and its scores are logits."""

    scorer: Callable[[Config, Knowledge, Fitted], Score]
    fit: Callable[[Config, Knowledge, Sequence[Question]], Fitted] | None = None
    knowledge: Sequence[str] = ()  # Its feature groups that need a resource.


def _late(name: str) -> Callable[..., Any]:
    return lambda *arguments: pkgutil.resolve_name(f"dream_jax.{name}")(*arguments)


def _rules(score: str) -> Classical:
    return Classical(lambda *_: functools.partial(rule_answers, score))


def _dswpp(config: Config, knowledge: Knowledge, fitted: Fitted) -> Score:
    vectors = _late("knowledge.vectors:Vectors")(knowledge["vectors"]) if knowledge else None
    return functools.partial(dswpp_answers, focused=config.features.speakers, vectors=vectors)


def _neural(learner: str, **rest: Any) -> Neural:
    return Neural(_late(f"{learner}.new"), _late(f"{learner}.saved"), **rest)


SYSTEMS: dict[str, Classical | Neural] = {
    "random": Classical(lambda c, *_: functools.partial(random_answers, seed=c.train.seed)),
    "wm": _rules("wm"),
    "sw": _rules("sw"),
    "dsw": _rules("dsw"),
    "dswpp": Classical(_dswpp, knowledge=["vectors"]),
    "gbdtpp": Classical(
        _late("boosting.boosted_trees:Boosted"),
        _late("boosting.boosted_trees:fit"),
        ["vectors", "relations", "pmi"],
    ),
    **dict.fromkeys(["sar", "gar", "comatch"], _neural("readers.reader_learner:ReaderLearner")),
    "decoder": _neural(
        "choice.choice_learner:ChoiceLearner",
        needs_training=False,
        moved=_late("choice.moving:moved"),
    ),
}


def kind_of(config: Config) -> Classical | Neural:
    table = SYSTEMS | config.added("systems")
    if config.system not in table:
        raise unknown_name("system", config.system, table)
    return table[config.system]


def is_learned(kind: Classical | Neural) -> bool:
    return isinstance(kind, Neural) or kind.fit is not None


def new_learner(config: Config, questions: Sequence[Question] = ()) -> Learner:
    if not isinstance(kind := kind_of(config), Neural):
        raise UserError(f"This needs a neural system, and {config.system} is not one.")
    return kind.new(config, questions)


@dataclass(frozen=True)
class System:
    """Get one from `load`."""

    config: Config
    _score: Score = field(repr=False)
    provenance: dict[str, Any]  # The checkpoint and the outside resources behind the scores.

    def answer(self, questions: Sequence[Question]) -> list[Answer]:
        """One answer for each question, in order."""
        if not questions:
            return []
        asked = without_dialogues(questions) if self.config.hide_dialogue else questions
        if self.config.rotate_options:
            return answer_rotated(self._score, asked)
        return self._score(asked)

    def ask(self, dialogue: str | Sequence[str], question: str, options: Sequence[str]) -> Answer:
        """`dialogue` is a list of `Speaker: text` turns, or one text with a turn on each line."""
        return self.answer(to_questions([Record("ask", "1", dialogue, question, options, None)]))[0]


def load(
    source: files.PathLike | Config,
    overrides: Mapping[str, Any] | None = None,
    plugins: plugin_files.Files = (),
) -> System:
    """Loads a config's name or file, a run folder (its best step) or RUN/checkpoints/STEP."""
    if isinstance(source, Config):
        return from_config(unflatten({**with_plugins(source, plugins), **(overrides or {})}))
    if source in config_names() or str(source).endswith(".py"):
        return from_config(load_config(str(source), overrides, plugins))
    if not files.as_path(source).exists():
        raise unknown_name("config or run folder", str(source), config_names())
    plugin_files.load(plugins)
    return from_checkpoint(runs.find_checkpoint(source), overrides or {})


def from_config(config: Config) -> System:
    kind = kind_of(config)
    if kind.needs_training if isinstance(kind, Neural) else kind.fit:
        raise UserError(f"{config.system} has to be trained. Run train, then give its checkpoint.")
    if isinstance(kind, Neural) and config.model.score == "head":
        warn("This decoder is not trained, so its answers are chance. Give a checkpoint instead.")
    return _build(config, None)


def from_checkpoint(checkpoint: runs.Checkpoint, overrides: Mapping[str, Any]) -> System:
    return _build(checkpoint_config(checkpoint, overrides), checkpoint)


def checkpoint_config(checkpoint: runs.Checkpoint, overrides: Mapping[str, Any]) -> Config:
    saved = flatten(checkpoint.config)
    hardware, allowed = tagged(Is.HARDWARE), tagged(Is.HARDWARE | Is.READING)
    config = unflatten({**{k: v for k, v in saved.items() if k not in hardware}, **overrides})
    for key, value in flatten(config).items():
        if value != saved[key] and key not in allowed:
            raise UserError(
                f"config.{key} is fixed by the checkpoint. These can change: {', '.join(allowed)}."
            )
    return config


def _build(config: Config, checkpoint: runs.Checkpoint | None) -> System:
    origin: dict[str, Any] = {}
    if checkpoint:
        origin = {"checkpoint": str(checkpoint.path), "step": checkpoint.step}
        origin |= calibration.stored(checkpoint, config)
        if "average_of" in checkpoint.info:
            origin["average_of"] = checkpoint.info["average_of"]
    if isinstance(kind := kind_of(config), Neural):
        neural = _late("training.inference:NeuralScorer")(kind, config, checkpoint)
        return System(config, neural, origin | {"logits": True, "resources": neural.resources})
    if checkpoint:
        knowledge = resources.from_checkpoint(checkpoint)
        return classical(kind, config, knowledge, checkpoint.model(), origin)
    return classical(kind, config, resources.from_sources(config, kind.knowledge), {}, origin)


def classical(
    kind: Classical, config: Config, knowledge: Knowledge, fitted: Fitted, origin: dict[str, Any]
) -> System:
    provenance: dict[str, Any] = origin | {"logits": is_learned(kind)}
    provenance |= resources.provenance(config, kind.knowledge, knowledge)
    if provenance["left_out"]:
        warn(
            f"Left out for want of a config.knowledge source: {', '.join(provenance['left_out'])}."
        )
    if "importance" in fitted:
        provenance["importance"] = fitted["importance"]
    return System(config, kind.scorer(config, knowledge, fitted), provenance)
