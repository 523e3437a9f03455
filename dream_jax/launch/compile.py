"""Compiles the training step for GPUs or a TPU slice, with neither, and prints what it costs.

It needs that device's compiler (`make .venv-cuda` or `make .venv-tpu`), but not the backbone's
weights: a folder with a config.json will do. With --data it also needs the tokenizer, and gives
the whole job: each program, its uses, its compile time and whether it fits.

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
    from dream_jax.evaluation.tables import Table
    from dream_jax.workflows.compile import compile_for, isolate_compilers

    isolate_compilers()
    cost = compile_for(config, FLAGS.topology, FLAGS.output, FLAGS.data)
    rows = [["Modelled, for each chip", "Kernels", "GB", "TFLOP", "ms"]]
    for part, each in (cost["parts"] | cost["collectives"] | {"all": cost["total"]}).items():
        figures = (f"{each[name]:.2f}" if name in each else "" for name in ("gb", "tflop", "ms"))
        rows.append([part, str(each["kernels"]), *figures])
    print(*cost["remarks"], Table(rows).markdown(), sep="\n")
    print(f"Mesh: {', '.join(f'{axis} {size}' for axis, size in cost['mesh'].items())}")
    memory = cost["memory_gib"]
    layers = "scanned" if cost["scanned"] else "unrolled"
    rows = [[f"Program, with layers {layers}", "Uses", "Compiling (s)", "Modelled (ms)", "GiB"]]
    for each in cost["programs"]:
        name = f"{'Training' if each['trains'] else 'Scoring'}, {each['rows']} x {each['length']}"
        figures = (f"{each[key]:.1f}" for key in ("compile_seconds", "ms", "gib"))
        rows.append([name, str(each["uses"]), *figures])
    print(Table(rows).markdown())
    if FLAGS.data:
        compiling = sum(each["compile_seconds"] for each in cost["programs"])
        running = sum(each["uses"] * each["ms"] for each in cost["programs"]) / 1000
        print(f"The job: {compiling:.0f} s of compiling in turn, and {running:.0f} s modelled.")
    print("JAX can use {capacity:.2f}. Weights and state take {state:.2f}.".format(**memory))
    if memory["total"] > memory["capacity"]:
        raise UserError(f"The step does not fit {FLAGS.topology}.")
    if FLAGS.data:
        print(f"Every batch of {FLAGS.data} fits {FLAGS.topology}.")
    else:
        print("Give --data to learn whether a run fits: long dialogues need longer rows.")


if __name__ == "__main__":
    cli.run(main)
