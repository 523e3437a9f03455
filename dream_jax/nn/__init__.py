"""What neural systems share: the Learner and Examples protocols, batches, dropout, parameters.

It knows questions, and neither the training loop nor any one system.
"""
