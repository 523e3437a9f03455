"""The layouts that users' files come in."""
