"""The table of systems, from word matching to a fine-tuned decoder, and how any is loaded.

A record's functions import their libraries when called, since Flax and LightGBM take seconds.
"""

import functools
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dream_jax import plugins as plugin_files
from dream_jax.config import (
    HARDWARE,
    READING,
    Config,
    check_effect,
    config_names,
    flatten,
    unflatten,
)
from dream_jax.configs import load_config, overridden, with_plugins
from dream_jax.console import warn
from dream_jax.data.option_order import averaged, rotations
from dream_jax.data.types import Answer, Question, tie_order, without_dialogues
from dream_jax.errors import UserError, unknown_name
from dream_jax.evaluation import calibration, evidence
from dream_jax.evaluation.predictions import Journal
from dream_jax.knowledge import resources
from dream_jax.knowledge.resources import Knowledge
from dream_jax.lexical.rules import dswpp_answers, random_answers, rule_answers
from dream_jax.nn.learner import Learner, Neural
from dream_jax.prompting.shots import refuse_repeats
from dream_jax.storage import files, runs

Score = Callable[[Sequence[Question]], list[Answer]]
Fitted = dict[str, Any]  # What training found, as JSON.
Found = tuple[Config, runs.Checkpoint | None]  # A system that has yet to be built.


class Classical(NamedTuple):
    """A system that is not neural. With `fit` it has to be trained, and its scores are logits."""

    scorer: Callable[[Config, Knowledge, Fitted], Score]
    fit: Callable[[Config, Knowledge, Sequence[Question]], Fitted] | None = None
    knowledge: Sequence[str] = ()  # Its feature groups that need a resource.

    @property
    def needs_training(self) -> bool:
        return self.fit is not None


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
        _late("boosting:Boosted"), _late("boosting:fit"), ["vectors", "relations", "pmi"]
    ),
    **dict.fromkeys(["sar", "gar", "comatch"], _neural("readers.learner:ReaderLearner")),
    "decoder": _neural(
        "choice.learner:ChoiceLearner",
        needs_training=False,
        moved=_late("choice.backbone:moved"),
    ),
}


def kind_of(config: Config) -> Classical | Neural:
    table = SYSTEMS | config.added("systems")
    if config.system not in table:
        raise unknown_name("system", config.system, table)
    return table[config.system]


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
    checkpoint: runs.Checkpoint | None = field(default=None, repr=False)
    _shots: Sequence[Question] = field(default=(), repr=False)

    def answer(
        self, questions: Sequence[Question], explain: bool = False, journal: Journal | None = None
    ) -> list[Answer]:
        """One answer for each question, in order. With `explain`, each has its `evidence`."""
        if explain:
            return evidence.explained(functools.partial(self.answer, journal=journal), questions)
        if not questions:
            return []
        refuse_repeats(self._shots, questions)
        score: Callable[..., list[Answer]] = self._score
        if isinstance(kind_of(self.config), Neural):  # The others take seconds.
            score = functools.partial(score, journal=journal)
        asked = without_dialogues(questions) if self.config.hide_dialogue else questions
        rotate = self.config.rotate_options
        answers = averaged(asked, score(rotations(asked))) if rotate else score(asked)
        return [self._completed(*pair) for pair in zip(questions, answers, strict=True)]

    def ask(
        self,
        dialogue: str | Sequence[str],
        question: str,
        options: Sequence[str],
        explain: bool = False,
    ) -> Answer:
        """`dialogue` is a list of `Speaker: text` turns, or one text with a turn on each line."""
        return self.answer([Question.from_text(dialogue, question, options)], explain)[0]

    def _completed(self, question: Question, answer: Answer) -> Answer:
        temperature = self.provenance.get("temperature", 1 if self.provenance["logits"] else None)
        shares = temperature and tuple(calibration.probabilities(answer.scores, temperature))
        return replace(answer, tie_order=tie_order(question), probabilities=shares)


def load(
    source: files.PathLike | Config,
    overrides: Mapping[str, Any] | None = None,
    plugins: plugin_files.Files = (),
) -> System:
    """Loads a config's name or file, a run folder (its best step) or RUN/checkpoints/STEP."""
    if not isinstance(source, Config):
        if source in config_names() or str(source).endswith(".py") or ".py:" in str(source):
            source = load_config(str(source))
        elif not files.as_path(source).exists():
            raise unknown_name("config or run folder", str(source), config_names())
    return build(*find([source], overrides or {}, list(plugins))[0])


def find(
    sources: Sequence[Config | files.PathLike],
    overrides: Mapping[str, Any],
    plugins: plugin_files.Files = (),
) -> list[Found]:
    """Of configs and checkpoints' paths. Each override must have an effect on at least one."""
    found: list[Found] = []
    for source in sources:
        if not isinstance(source, Config):
            checkpoint = runs.find_checkpoint(source)
            found.append((checkpoint_config(checkpoint, overrides, plugins), checkpoint))
            continue
        config = overridden(with_plugins(source, plugins), overrides)
        if kind_of(config).needs_training:
            raise UserError(f"{config.system} has to be trained. Give a run's --checkpoint.")
        if config.system == "decoder" and config.model.score == "head":
            _late("choice.backbone:check_head")(config)
        found.append((config, None))
    check_effect(overrides, [flatten(config) for config, _ in found], training=False)
    return found


def checkpoint_config(
    checkpoint: runs.Checkpoint, overrides: Mapping[str, Any], plugins: plugin_files.Files = ()
) -> Config:
    """It gains those of `plugins` that only watch."""
    plugin_files.load(plugins)
    saved = flatten(checkpoint.config)
    allowed = *READING, *HARDWARE
    config = unflatten({**{k: v for k, v in saved.items() if k not in HARDWARE}, **overrides})
    for key, value in flatten(config).items():
        if value != saved[key] and key not in allowed:
            raise UserError(
                f"config.{key} is fixed by the checkpoint. These can change: {', '.join(allowed)}."
            )
    config.plugins = plugin_files.with_watchers(config.plugins, plugins)
    return config


def build(config: Config, checkpoint: runs.Checkpoint | None, spare: Any = None) -> System:
    """Systems that are built with one `Spare` share what they can."""
    origin = origin_of(config, checkpoint)
    if isinstance(kind := kind_of(config), Neural):
        neural = _late("training.inference:NeuralScorer")(kind, config, checkpoint, spare)
        origin |= {"logits": True, "resources": neural.resources}
        shots = neural.engine.learner.prompter.wording.shots if config.system == "decoder" else ()
        return System(config, neural, origin, checkpoint, shots)
    if checkpoint:
        knowledge = resources.from_checkpoint(checkpoint)
        system = classical(kind, config, knowledge, checkpoint.model(), origin)
        return replace(system, checkpoint=checkpoint)
    return classical(kind, config, resources.from_sources(config, kind.knowledge), {}, origin)


def origin_of(config: Config, checkpoint: runs.Checkpoint | None) -> dict[str, Any]:
    """What metrics.json says of the system. Here it gets the name that every table shows."""
    if not checkpoint:
        return {"name": config.name or config.base or config.system}
    name = config.name or (checkpoint.run or checkpoint).path.name
    origin = {"name": name, "checkpoint": str(checkpoint.path), "step": checkpoint.step}
    origin |= calibration.stored(checkpoint, config)
    if checkpoint.is_unfinished:
        origin["unfinished"] = True
    if "average_of" in checkpoint.info:
        origin["average_of"] = checkpoint.info["average_of"]
    return origin


def classical(
    kind: Classical, config: Config, knowledge: Knowledge, fitted: Fitted, origin: dict[str, Any]
) -> System:
    provenance: dict[str, Any] = origin | {"logits": kind.fit is not None}
    provenance |= resources.provenance(config, kind.knowledge, knowledge)
    if left_out := ", ".join(provenance["left_out"]):
        warn(f"Left out for want of a config.knowledge source: {left_out}.")
    if "importance" in fitted:
        provenance["importance"] = fitted["importance"]
    return System(config, kind.scorer(config, knowledge, fitted), provenance)
