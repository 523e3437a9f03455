"""Downloads DREAM, checks it against its checksums and builds the TFDS dataset.

Other commands do this when --data=dream first needs it. Run it ahead of a job with no network.
The files go to $TFDS_DATA_DIR, or else ~/tensorflow_datasets.

Example:
  dream-jax prepare
"""

from dream_jax.launch import cli


def main() -> None:
    from dream_jax.data import dream

    builder = dream.prepare()
    counts = ", ".join(f"{name} {of.num_examples:,}" for name, of in builder.info.splits.items())
    print(f"DREAM is ready in {builder.data_dir}. Questions: {counts}.\n{dream.TERMS}")


if __name__ == "__main__":
    cli.run(main)
