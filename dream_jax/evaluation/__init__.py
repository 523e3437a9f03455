"""The predictions file, and everything that is computed from it. It imports no model."""
