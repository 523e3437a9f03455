"""Splits a reader's training step into its parts, on twenty batches of a real epoch.

Example:
  python -m benchmarks.reader_steps --config=comatch --data=dream
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import dream_jax
from benchmarks.ours import Ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("--data", required=True)
    arguments = parser.parse_args()
    config = dream_jax.load_config(arguments.config)
    ours = Ours(config, dream_jax.load_questions(arguments.data, "train"))
    engine, examples = ours.engine, ours.examples
    plans = examples.plan(config.train.rows, config.train.row_length, np.random.default_rng(0))
    gradients, zero = jax.jit(engine.gradients), np.uint32(0)
    seconds: dict[str, list[float]] = defaultdict(list)

    def timed(part: str, function: Callable[..., Any], *inputs: Any) -> Any:
        start = time.perf_counter()
        result = jax.block_until_ready(function(*inputs))
        seconds[part].append(time.perf_counter() - start)
        return result

    for _ in range(2):  # The first pass compiles each shape.
        seconds.clear()
        for plan in plans[:20]:
            batch = timed("building the batch", engine.batch, examples, plan)
            timed("scores", engine.score_step, ours.state.params | ours.frozen, batch)
            timed("gradients", gradients, ours.state.params, ours.frozen, batch, zero, zero)
            timed("whole step", ours.train, [plan])
    for part, values in seconds.items():
        print(f"{part}: {1000 * np.mean(values):.0f} ms")
    print(f"An epoch has {len(plans)} steps, in {len({(p.size, p.length) for p in plans})} shapes.")


if __name__ == "__main__":
    main()
