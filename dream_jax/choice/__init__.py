"""The multiple-choice task: trees packed into rows, the heads, the losses and the learner."""
