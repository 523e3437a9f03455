"""An encoder's adapter, from PEFT and for it."""

import json

import pytest

import dream_jax
from dream_jax.errors import UserError
from dream_jax.storage.runs import find_checkpoint
from dream_jax.systems import new_learner
from dream_jax.workflows.export import export
from tests.decoder.random_models import torch, transformers
from tests.encoder.test_encoders import ASKED, PUBLISHED, config_for, random_encoder, their_logits
from tests.workflows.test_export_scores import ROWS, printed_scores, saved

peft = pytest.importorskip("peft", reason="install the torch extra")

ENTAILMENT = {"id2label": {0: "neutral", 1: "contradiction", 2: "entailment"}}


def opened(base):
    kind = transformers.AutoModelForMultipleChoice
    return kind.from_pretrained(base, ignore_mismatched_sizes=True)


def their_scores(model, config):
    logits = their_logits(model.eval().base_model.model, new_learner(config), ASKED[0])
    return torch.cat(list(logits)).tolist()


def adapted(folder, family, kind, **settings):
    random_encoder(family, folder / "base", kind)
    lora = peft.LoraConfig(r=2, init_lora_weights=False, **settings)
    model = peft.get_peft_model(opened(folder / "base"), lora)
    with torch.no_grad():  # So that the adapter's head is not the base's.
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter) * parameter.requires_grad
    model.save_pretrained(folder / "adapter")
    return model, config_for(folder / "adapter")


@pytest.mark.parametrize(
    ("family", "kind", "targets", "whole"),
    [
        ("bert", "MultipleChoice", ["query", "dense"], ["classifier"]),  # And so the pooler's too.
        ("roberta", "SequenceClassification", ["query", "value"], ["classifier", "pooler"]),
        ("modernbert", "MaskedLM", ["Wqkv", "Wi"], ["classifier"]),
    ],
)
def test_pefts_adapter_scores_as_it_does_there(family, kind, targets, whole, tmp_path):
    theirs, config = adapted(tmp_path, family, kind, target_modules=targets, modules_to_save=whole)
    (answer,) = dream_jax.load(config).answer(ASKED[:1])
    assert answer.scores == pytest.approx(their_scores(theirs, config), abs=1e-3)


def test_an_adapter_that_left_its_random_pooler_behind_is_refused(tmp_path):
    settings = {"target_modules": ["query"], "modules_to_save": ["classifier"]}
    _, config = adapted(tmp_path, "roberta", "MaskedLM", **settings)
    with pytest.raises(UserError, match="not the dense layer under it"):
        dream_jax.load(config).answer(ASKED)


@pytest.mark.parametrize("base_labels", [{}, ENTAILMENT])
def test_a_head_whose_outputs_have_no_names_is_refused_until_they_do(base_labels, tmp_path):
    random_encoder("roberta", tmp_path / "base", "SequenceClassification", **base_labels)
    kind = transformers.AutoModelForSequenceClassification
    base = kind.from_pretrained(tmp_path / "base", num_labels=4, ignore_mismatched_sizes=True)
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, task_type="SEQ_CLS")).eval()
    model.save_pretrained(folder := tmp_path / "adapter")
    with pytest.raises(UserError, match=r"4 outputs.*id2label"):
        dream_jax.load(config_for(folder))
    names = dict(enumerate(["entailment", "neutral", "unclear", "contradiction"]))
    (folder / "config.json").write_text(json.dumps({"id2label": names}))
    (answer,) = dream_jax.load(config := config_for(folder)).answer(ASKED[:1])
    logits = their_logits(model.base_model.model, new_learner(config), ASKED[0])
    assert answer.scores == pytest.approx([(x[0] - x[3]).item() / 2 for x in logits], abs=1e-5)


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert"])
def test_our_adapter_scores_the_same_in_peft_and_back_here(family, tmp_path):
    base, out = tmp_path / "base", tmp_path / "adapter"
    kind = "SequenceClassification"
    random_encoder(family, base, kind, **ENTAILMENT, max_position_embeddings=60)
    config = config_for(base, PUBLISHED | {"model.lora_rank": 2})
    run = saved(config, tmp_path / "run")
    export(find_checkpoint(run), out, adapter=True)
    (tmp_path / "rows.json").write_text(json.dumps(ROWS))
    asked = [ASKED[0], *dream_jax.load_questions(tmp_path / "rows.json")]
    resized = {} if family == "roberta" else {"ignore_mismatched_sizes": True}
    theirs = [their_scores(peft.AutoPeftModel.from_pretrained(out, **resized), config)]
    theirs += printed_scores(out, ROWS)
    for system in (run, config_for(out)):
        for answer, scores in zip(dream_jax.load(system).answer(asked), theirs, strict=True):
            assert answer.scores == pytest.approx(scores, abs=1e-3)
