"""Compiles the training step for GPUs or a TPU slice, with neither, and prints what it costs.

It needs that device's compiler (`make .venv-cuda` or `make .venv-tpu`), but not the backbone's
weights: a folder with a config.json will do. With --data it also needs the tokenizer, and judges
the fit by that data's longest batches.

Example:
  dream-jax compile --config=ftlmpp --config.train.rows=32 --topology=h100:1 --output=compiled
"""

from absl import flags

from dream_jax.errors import UserError
from dream_jax.launch import cli, data_flags

cli.define_config_flags()
data_flags.define(split=False)
flags.DEFINE_string("topology", None, "h100:1 to h100:8, or a TPU slice such as v5e:4x4.")
flags.DEFINE_string("output", None, "A folder for the optimised step.hlo, and cost.json.")
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("config", "topology")
    config = cli.config()
    from dream_jax.evaluation.text_tables import markdown_table
    from dream_jax.workflows.compile import compile_for, isolate_compilers

    isolate_compilers()
    cost = compile_for(config, FLAGS.topology, FLAGS.output, FLAGS.data)
    rows = [["Modelled, for each chip", "Kernels", "GB", "TFLOP", "ms"]]
    for part, each in (cost["parts"] | cost["collectives"] | {"all": cost["total"]}).items():
        figures = (f"{each[name]:.2f}" if name in each else "" for name in ("gb", "tflop", "ms"))
        rows.append([part, str(each["kernels"]), *figures])
    print(*cost["remarks"], markdown_table(rows), sep="\n")
    print(f"Mesh: {', '.join(f'{axis} {size}' for axis, size in cost['mesh'].items())}")
    memory = cost["memory_gib"]
    for length, gib in memory["by_row_length"].items():
        print(f"Memory per chip, with rows of {length}: {gib:.2f} GiB.")
    print("JAX can use {capacity:.2f}. Weights and state take {state:.2f}.".format(**memory))
    if memory["total"] > memory["capacity"]:
        raise UserError(f"The step does not fit {FLAGS.topology}.")
    if FLAGS.data:
        print(f"Every batch of {FLAGS.data} fits {FLAGS.topology}.")
    else:
        print("Give --data to learn whether a run fits: long dialogues need longer rows.")


if __name__ == "__main__":
    cli.run(main)
