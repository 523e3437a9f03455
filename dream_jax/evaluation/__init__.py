"""The predictions file, and everything that is computed from it."""
