"""One experiment per file. Each defines `get_config()`."""
