"""The encoder families, and their pretrained heads."""
