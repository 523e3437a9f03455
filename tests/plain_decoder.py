"""The reference that tree packing must equal: one causal sequence for each option."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dream_jax.nn.dropout import Dropout
from dream_jax.transformer.spans import Spans


class Sequence(NamedTuple):
    tokens: list
    speakers: list  # Each token's row of the speaker table, counted from 1. 0 is none.
    dialogue_size: int
    option_size: int


def _asked(model, question):
    """The question's text, and what is scored for each option."""
    letters = "ABCDEFGH"[: len(question.options)]
    text, by_letter = question.text, model.answer_with == "letter"
    if by_letter or model.list_options:
        text += "\nOptions:"
        for letter, option in zip(letters, question.options, strict=True):
            text += f"\n{letter}. {option}" if by_letter else f"\n- {option}"
    if model.prompt == "text":
        text = f"Question: {text}\nAnswer:"
    return text, list(letters) if by_letter else question.options


def _lines(model, question):
    names = {"M": "Man", "W": "Woman", "F": "Woman"} if model.spell_speakers else {}
    turns = question.dialogue.turns
    return [f"{str(t).replace(t.speaker, names.get(t.speaker, t.speaker), 1)}\n" for t in turns]


def _marks(model, question):
    """Of each turn, and then of the question. For dialogues with one woman at most."""
    speakers = [turn.speaker for turn in question.dialogue.turns]
    if model.speaker_method != "roles":
        return [1 if question.target in (None, each) else 2 for each in speakers] + [0]
    roles = {"": 0, None: 0, "M": 1, "W": 2, "F": 2}
    others = dict.fromkeys(each for each in speakers if each not in roles)
    roles |= {name: min(3 + n, 5) for n, name in enumerate(others)}
    return [roles[each] for each in [*speakers, question.target]]


def sequences(learner, question):
    """Written from docs/prompting.md, with none of the library's code. Each is tokenised whole."""
    model, opening = learner.config.model, ""
    for shot in learner.prompter.wording.shots if model.shots else []:
        asked, options = _asked(model, shot)
        opening += f"{''.join(_lines(model, shot))}{asked} {options[shot.label]}\n\n"
    first = learner.backbone.architecture.vocabulary
    start, delimiter, end = [[first + n] if model.prompt == "tokens" else [] for n in range(3)]
    asked, options = _asked(model, question)
    found = []
    for option in options:
        texts = [opening, *_lines(model, question), asked, f" {option}"]
        encoding = learner.backbone.tokenizer.encode("".join(texts), add_special_tokens=False)
        owners = [n for n, text in enumerate(texts) for _ in text]
        pieces = [[] for _ in texts]
        for token, (at, _) in zip(encoding.ids, encoding.offsets, strict=True):
            pieces[owners[at]].append(token)
        pieces = [start + pieces[0], *pieces[1:-2], pieces[-2] + delimiter, pieces[-1] + end]
        marks = zip([0, *_marks(model, question), 0], pieces, strict=True)
        tokens = [token for piece in pieces for token in piece]
        speakers = [mark for mark, piece in marks for _ in piece]
        found.append(Sequence(tokens, speakers, sum(map(len, pieces[:-2])), len(pieces[-1])))
    return found


def causal(tokens):
    index = np.broadcast_to(np.arange(tokens.shape[1]), tokens.shape)
    return Spans(index, index, np.full(tokens.shape, tokens.shape[1]), np.maximum(index - 1, 0))


def loss_and_scores(learner, params, questions):
    config = learner.config.model
    flat = [each for question in questions for each in sequences(learner, question)]
    length = max(len(each.tokens) for each in flat)
    tokens = np.array([each.tokens + [0] * (length - len(each.tokens)) for each in flat])
    speakers = np.array([each.speakers + [0] * (length - len(each.tokens)) for each in flat])
    for table in ("tokens", "untied_output"):
        if f"added_{table}" in params:
            old, new = params[table][:-3], params[table][-3:] + params[f"added_{table}"]
            params = params | {table: jnp.concatenate([old, new])}
    network, added = learner.blueprint.bind(params), 0
    if "speakers" in params:
        third = params["tokens"][0] if config.speaker_method == "three_segments" else 0
        added = jnp.where(speakers[..., None] > 0, params["speakers"][speakers - 1], third)
    hidden, plain = network(tokens, causal(tokens), Dropout(), added)
    features = plain * config.head_scale
    log_probs = jax.nn.log_softmax(hidden[:, :-1] @ network.output_table.T)
    predicted = jnp.take_along_axis(log_probs, tokens[:, 1:, None], axis=-1)[..., 0]

    last = np.array([len(each.tokens) - 1 for each in flat])
    option_size = np.array([each.option_size for each in flat])
    is_real = np.arange(length - 1) < last[:, None]
    lm_losses = -(predicted * is_real).sum(1) / last
    scores = features[np.arange(len(flat)), last] @ params["head"]
    if config.score == "likelihood":
        in_option = is_real & (np.arange(length - 1) >= (last - option_size)[:, None])
        characters = np.array([len(text) for q in questions for text in _asked(config, q)[1]])
        divisor = {"none": 1, "tokens": option_size, "characters": characters}
        likelihood = (predicted * in_option).sum(1) / divisor[config.length_normalisation]
        scores += params["likelihood"][0] * likelihood + params["likelihood"][1] * option_size

    total, start = 0, 0
    for question in questions:
        own = slice(start, start := start + len(question.options))
        total += config.lm_weight * lm_losses[own].mean()
        total -= jax.nn.log_softmax(scores[own])[question.label]
    return total / len(questions), scores
