"""From questions to trees of tokens: wording, tokenizers, shots and truncation.

It stands on `data` alone, since every export carries a copy of prompter.py and all that it imports.
"""
