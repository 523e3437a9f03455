"""The paper's recurrent baselines: Stanford Attentive, Gated-Attention and Co-Matching.

An array's name ends in its shape, one letter per axis:

    B  questions in a batch    L  words in a passage     W  words in a question or an option
    C  options                 S  sentences              D  features
    N  any flat list
"""
