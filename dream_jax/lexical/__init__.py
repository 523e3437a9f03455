"""The JIT sliding-window scorer, and the rule-based systems."""
