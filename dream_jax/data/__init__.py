"""Dialogues and questions, and the files that they come from. It knows no system.

`cells`, `speakers`, `turns` and `types` parse a question. They need only the standard library,
since every export ships them.
"""
