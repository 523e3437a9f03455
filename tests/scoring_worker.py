"""Run in a process with several devices. Prints a checkpoint's shards and its dev accuracy."""

import sys

import dream_jax
from dream_jax.training import runtime

if __name__ == "__main__":
    runtime.use_compilation_cache()
    system = dream_jax.load(sys.argv[1])
    kernel = system._score.params["blocks.0.mlp.up.kernel"]
    accuracy = dream_jax.evaluate(system, "sample").metrics["accuracy"]
    print(kernel.size // kernel.addressable_shards[0].data.size, accuracy)
