"""The one training loop of the neural systems, with its mesh, checkpoints and logs."""
