"""The reference that tree packing must equal: one causal sequence for each option."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dream_jax.nn.dropout import Dropout


class Sequence(NamedTuple):
    tokens: list
    speakers: list  # 0 outside the dialogue, 1 for the target's turns and 2 for the rest.
    dialogue_size: int
    option_size: int


def sequences(learner, question):
    """Written from the description of the prompts, with none of the library's code."""
    model, tokenizer = learner.config.model, learner.backbone.tokenizer
    first = learner.backbone.architecture.vocabulary

    def ids(text):
        return tokenizer.encode(text, add_special_tokens=False).ids

    if model.prompt == "tokens":
        prefix, asked, end = [first], [*ids(question.text), first + 1], [first + 2]
    else:
        prefix, asked, end = [], ids(f"Question: {question.text}\nAnswer:"), []
    speakers = [0] * len(prefix)
    for turn in question.dialogue.turns:
        said = ids(f"{turn}\n")
        prefix += said
        speakers += [1 if question.target in (None, turn.speaker) else 2] * len(said)
    return [
        Sequence(
            prefix + asked + option,
            speakers + [0] * (len(asked) + len(option)),
            len(prefix),
            len(option),
        )
        for option in (ids(f" {text}") + end for text in question.options)
    ]


def loss_and_scores(learner, params, questions):
    config = learner.config.model
    flat = [each for question in questions for each in sequences(learner, question)]
    length = max(len(each.tokens) for each in flat)
    tokens = np.array([each.tokens + [0] * (length - len(each.tokens)) for each in flat])
    speakers = np.array([each.speakers + [0] * (length - len(each.tokens)) for each in flat])
    batch = {
        "token": tokens,
        "speakers": speakers,
        "position": np.broadcast_to(np.arange(length), tokens.shape),
        "end": np.full(tokens.shape, length),  # Plain causal attention.
    }
    model = learner.blueprint.bind(params)
    hidden, features = model(batch, Dropout())
    log_probs = jax.nn.log_softmax((hidden[:, :-1] @ model.output_table.T).astype(jnp.float32))
    predicted = jnp.take_along_axis(log_probs, tokens[:, 1:, None], axis=-1)[..., 0]

    last = np.array([len(each.tokens) - 1 for each in flat])
    option_size = np.array([each.option_size for each in flat])
    is_real = np.arange(length - 1) < last[:, None]
    lm_losses = -(predicted * is_real).sum(1) / last
    scores = features[np.arange(len(flat)), last] @ params["head"]
    if config.score == "likelihood":
        in_option = is_real & (np.arange(length - 1) >= (last - option_size)[:, None])
        characters = np.array([len(text) for q in questions for text in q.options])
        divisor = {"none": 1, "tokens": option_size, "characters": characters}
        likelihood = (predicted * in_option).sum(1) / divisor[config.length_normalisation]
        scores += params["likelihood"][0] * likelihood + params["likelihood"][1] * option_size

    total, start = 0, 0
    for question in questions:
        own = slice(start, start := start + len(question.options))
        total += config.lm_weight * lm_losses[own].mean()
        total -= jax.nn.log_softmax(scores[own])[question.label]
    return total / len(questions), scores
