"""Dialogues and questions, and the files that they come from."""
