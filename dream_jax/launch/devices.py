"""The flags that join several processes, and the start of JAX."""

from absl import flags

from dream_jax.config import Config, unflatten
from dream_jax.launch import cli

FLAGS = flags.FLAGS


def define_cluster_flags() -> None:
    flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0, to start several by hand.")
    flags.DEFINE_integer("num_processes", None, "With --coordinator: how many there are.")
    flags.DEFINE_integer("process_id", None, "With --coordinator: this one's number, from 0.")
    flags.DEFINE_enum("cluster", None, ["tpu", "slurm"], "Detect the processes instead.")


def start_jax(config: Config | None = None) -> None:
    """Call before anything touches a device. With no config, the dotted flags are read."""
    from dream_jax.training import allocator, runtime

    key = "train.deterministic"
    if (config or unflatten({key: cli.config_overrides().get(key, False)}))[key]:
        runtime.make_deterministic()
    runtime.keep_cpu_backend()
    runtime.hide_abandoned_transfers()
    if not allocator.has_accelerator_plugin():
        allocator.keep_freed_memory()
    if "cluster" in FLAGS:
        runtime.join_cluster(
            FLAGS.cluster, FLAGS.coordinator, FLAGS.num_processes, FLAGS.process_id
        )
    runtime.use_compilation_cache()
