"""First weights under which a reader already compares an option's words with the passage's.

The published random weights were meant for RACE. On DREAM, with a fourteenth of its questions, a
reader that starts from them memorises the answers before it learns to match words.
"""

import numpy as np

Values = dict[str, np.ndarray]


def attentive(values: Values, gated: bool) -> Values:
    """The passage and the options get the same slow GRU, and the score is their dot product."""
    H = values["option.recurrent"].shape[1]

    def by_gate(reset: float, update: float, candidate: float) -> np.ndarray:
        return np.repeat([reset, update, candidate], H)

    # With its update gate nearly shut, a GRU keeps a running mean of some eight words.
    slow = {
        "input": values["option.input"] * by_gate(0.2, 0.2, 1),
        "recurrent": values["option.recurrent"] * 0.2,
        "bias": values["option.bias"] + by_gate(0, -2, 0),
    }
    grus = "hops.0", "question", "option"
    start = {f"{gru}.{part}": value for gru in grus for part, value in slow.items()}
    if gated:  # The question's states multiply the passage's, so they start near one.
        start["question.bias"] = values["question.bias"] + by_gate(0, 0, 2)
    return values | start | {"to_option": 4 * np.eye(2 * H)}


def co_matching(values: Values) -> Values:
    """Each matching feature rises with the product of a word's state and its match's."""
    of_difference, of_product = np.split(values["match_kernel"], 2)
    kernel = np.concatenate([0.2 * of_difference, of_product + 20 / len(of_product)])
    return values | {"match_kernel": kernel, "match_bias": 0 * values["match_bias"]}
