"""A loss term: the right option must beat its best rival by a margin.

Cross-entropy goes on pushing answers that are already safe. This term is zero for those, and so
spends its gradient on the close calls. It is logged as `margin_loss`.

  dream-jax train --config=tiny --plugin=examples/margin_loss.py --data=sample \
      --workdir=runs/margin --config.margin.size=2
"""

import jax

from dream_jax import Config, LossTerm, Outputs, Plugin


def margin_loss(outputs: Outputs, config: Config) -> jax.Array:
    def of_question(right: jax.Array, wrong: jax.Array) -> jax.Array:
        return jax.nn.relu(config["margin.size"] - (right - wrong.max()))

    return outputs.sum_over_questions(of_question)


def report_margin(record: dict[str, float]) -> None:
    """A callback gets each line of metrics.jsonl. This is where a tracker's client would go."""
    if record.get("margin_loss") == 0:
        print(f"Step {record['step']}: every answer in the batch wins by the margin.")


PLUGIN = Plugin(
    keys={"margin.size": 1.0, "margin.weight": 0.5},
    losses={"margin_loss": LossTerm(margin_loss, weight_key="margin.weight")},
    callbacks=[report_margin],
)
