"""From questions to trees of tokens: wording, tokenizers, shots and truncation. No JAX."""
