"""The decoder families, and the vocabulary's log-probabilities."""
