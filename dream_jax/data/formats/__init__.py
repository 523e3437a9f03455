"""The layouts that users' files come in. Each format only yields rows, which `rows.py` reads."""
