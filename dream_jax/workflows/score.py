# MOVED
from dream_jax.workflows.runner import Split, evaluate, score, score_file  # noqa: F401
