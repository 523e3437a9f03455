"""The PyTorch side for an encoder: transformers' multiple-choice model, trained as `Peer` is."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from benchmarks.peer import Peer, as_tensor
from dream_jax.choice.learner import ChoiceLearner
from dream_jax.data.types import Question
from dream_jax.transformer.weights import hugging_face_tensors


class Pair(NamedTuple):
    tokens: list[int]
    segments: list[int]


class EncoderPeer(Peer):
    """For BERT and RoBERTa, with all of their weights trained and no dropout."""

    @staticmethod
    def _sequences(learner: ChoiceLearner, question: Question) -> list[Pair]:
        tokenizer = learner.backbone.tokenizer
        dialogue = "\n".join(map(str, question.dialogue.turns))
        pairs = (tokenizer.encode(dialogue, f"{question.text} {x}") for x in question.options)
        return [Pair(each.ids, each.type_ids) for each in pairs]

    def _model(self, learner: ChoiceLearner, values: dict[str, np.ndarray]) -> Any:
        if not learner.pooler or learner.frozen or self.config.model.dropout:
            raise ValueError("The peer takes an encoder with no frozen weights and no dropout.")
        rates = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
        config = transformers.AutoConfig.for_model(**learner.backbone.config | rates)
        model = transformers.AutoModelForMultipleChoice.from_config(config, dtype=torch.float32)
        tensors = hugging_face_tensors(values, learner.backbone.architecture)
        for name, value in [*tensors, *learner.pooler.tensors(values)]:
            model.get_parameter(name).data.copy_(as_tensor(value))
        del values["head"]  # The model holds it.
        return model

    def _forward(self, questions: Sequence[int]) -> tuple[torch.Tensor, Any, Any]:
        flat = [each for n in questions for each in self.sequences(n)]
        columns = {
            "input_ids": [each.tokens for each in flat],
            "token_type_ids": [each.segments for each in flat],
            "attention_mask": [[1] * len(each.tokens) for each in flat],
        }
        inputs = {k: self._padded(x).unflatten(0, (len(questions), -1)) for k, x in columns.items()}
        self.tokens += inputs["input_ids"].numel()
        return self.model(**inputs).logits.float(), None, None
