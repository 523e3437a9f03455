"""The formats that users' files come in. Each only yields rows of named cells."""
