"""Run in a process with several devices. Saves one step's gradients under each mesh asked for."""

import json
import sys
from dataclasses import replace

import jax
import numpy as np

import dream_jax
from dream_jax.nn import stacks
from dream_jax.nn.batches import BatchPlan
from dream_jax.training import distributed, runtime
from tests import helpers


def step_gradients(overrides):
    settings = dict(overrides)
    engine = helpers.make_engine(dream_jax.load_config("tiny", settings, settings.pop("with", ())))
    asked = dream_jax.load_questions("sample", "train")[:12]
    asked = [replace(q, extra={"evidence": 1 + q.index}, taught=(0.2, 0.7, 0.1)) for q in asked]
    if engine.learner.config.model.lm_weight:  # Its tree comes last.
        asked.append(replace(asked[0], text="", options=(), label=None, taught=None))
    examples = engine.learner.encode(asked)
    plan = BatchPlan([(0, 1), (2,), (3,), (4,), (-1,)], 5, 256)  # Five rows fit no mesh evenly.
    params, frozen = helpers.perturbed(engine)
    grads, metrics = helpers.gradients(engine, params, frozen, examples, plan)
    kernel = jax.tree.leaves(stacks.by_layer(params | frozen)["blocks.0.mlp.up.kernel"])[0]
    return grads | metrics, kernel.size // kernel.addressable_shards[0].data.size


if __name__ == "__main__":
    output, cases, *cluster = sys.argv[1:]
    runtime.use_compilation_cache()
    if cluster:
        address, count, number = (flag.partition("=")[2] for flag in cluster)
        runtime.join_cluster(None, address, int(count), int(number))
    for n, overrides in enumerate(json.loads(cases)):
        values, shards = step_gradients(overrides)
        if distributed.is_leader():
            np.savez(f"{output}/{n}.npz", shards=shards, **values)
