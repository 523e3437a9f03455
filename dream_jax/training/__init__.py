"""The one training loop of the neural systems, with its mesh, checkpoints and logs.

It knows the `Learner` protocol, and no system by name.
"""
