# MOVED
from dream_jax.prompting.prompter import PairPrompter  # noqa: F401
