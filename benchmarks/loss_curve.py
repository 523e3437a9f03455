"""Trains `ftlmpp_gpt1` here and in PyTorch on the same batches, and compares each step's loss.

Both compute in float32. Dropout is off, since the two would draw different masks. A batch is one
short row.

Example:
  python -m benchmarks.loss_curve --data=dream
"""

import argparse
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
import transformers

import dream_jax
from benchmarks.peer import adamw
from dream_jax.choice.learner import ChoiceLearner
from dream_jax.data.types import Question
from dream_jax.training.engine import Engine
from dream_jax.training.optimizer import learning_rate
from tests.plain_decoder import sequences

Update = tuple[list[Question], float]  # Its questions and its learning rate.


def recipe(overrides: Mapping[str, object]) -> dream_jax.Config:
    comparable = {"model.dropout": 0, "model.dtype": "float32", "model.dialogue_tokens": 0}
    comparable["model.speaker_method"] = "target"
    return dream_jax.load_config("ftlmpp_gpt1", {**comparable, **overrides})


def their_losses(learner: ChoiceLearner, updates: Sequence[Update]) -> Iterator[float]:
    """transformers reads the backbone itself. Only the new weights' first values are ours."""
    config, start = learner.config, dict(learner.initial_values())
    body = transformers.OpenAIGPTModel.from_pretrained(config.model.backbone).eval()
    words = body.tokens_embed.num_embeddings
    table = body.resize_token_embeddings(len(start["tokens"]), mean_resizing=False).weight
    table.data[words:] = torch.tensor(start["tokens"][words:])
    head, speakers = (torch.tensor(start[k], requires_grad=True) for k in ("head", "speakers"))
    trained = [*body.parameters(), head, speakers]
    optimizer = adamw(trained, config.train)

    def loss_of(question: Question) -> torch.Tensor:
        options = sequences(learner, question)
        tokens, marks = (
            torch.nn.utils.rnn.pad_sequence([torch.tensor(o[k]) for o in options], batch_first=True)
            for k in (0, 1)
        )
        hidden = body(inputs_embeds=table[tokens] + F.pad(speakers, (0, 0, 1, 0))[marks])[0]
        scores, lm = [], []
        for states, ids, logits, option in zip(
            hidden, tokens, hidden @ table.T, options, strict=True
        ):
            last = len(option.tokens) - 1
            scores.append(states[last] @ head)
            lm.append(F.cross_entropy(logits[:last], ids[1 : last + 1]))
        chosen = torch.stack(scores).log_softmax(0)[question.label]
        return config.model.lm_weight * torch.stack(lm).mean() - chosen

    for questions, rate in updates:
        loss = torch.stack([loss_of(each) for each in questions]).mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, config.train.clip_norm)
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def both_curves(config: dream_jax.Config, questions: Sequence[Question], steps: int) -> np.ndarray:
    """Our losses and PyTorch's, as [2, steps]."""
    learner, length = ChoiceLearner.new(config, questions), config.train.row_length
    engine, examples = Engine(learner), learner.encode(questions)
    params, frozen = engine.initial_parameters()
    state, ours, updates = engine.new_state(params), [], []
    plans = [p for p in examples.plan(1, length, np.random.default_rng(0)) if p.length == length]
    for step in range(steps):
        plan, rate = plans[step % len(plans)], learning_rate(config.train, step, steps)
        scalars = np.uint32(0), np.uint32(step), np.float32(rate)
        state, metrics = engine.train_step(state, frozen, engine.batch(examples, plan), *scalars)
        ours.append(float(metrics["loss"]))
        held = examples.answers(plan.rows[0], np.zeros(length))
        updates.append(([questions[n] for n, _ in held], rate))
    return np.array([ours, list(their_losses(learner, updates))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--row_length", type=int, default=80)
    arguments = parser.parse_args()
    config = recipe({"train.row_length": arguments.row_length})
    curves = both_curves(config, dream_jax.load_questions(arguments.data, "train"), arguments.steps)
    for step, (ours, theirs) in enumerate(curves.T, start=1):
        print(f"Step {step}: ours {ours:.5f}, PyTorch's {theirs:.5f}")
    print(f"The largest difference is {np.abs(curves[0] - curves[1]).max():.1e}.")


if __name__ == "__main__":
    main()
