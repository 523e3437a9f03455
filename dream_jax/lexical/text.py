# MOVED
from dream_jax.data.words import plain_words, sentences, turn_words, words  # noqa: F401
