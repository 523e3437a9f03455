"""Text normalisation, the JIT sliding-window scorer and the rule-based systems."""
