"""Dialogues and questions, and the files that they come from.

It reads through `storage`, and knows no system.
"""
