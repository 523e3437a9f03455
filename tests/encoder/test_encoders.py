"""Encoders against transformers' multiple-choice and entailment models."""

import json

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import processors

import dream_jax
from dream_jax.choice.backbone import check_head, tiny_tokenizer
from dream_jax.errors import UserError
from dream_jax.nn.batches import BatchPlan
from dream_jax.nn.dropout import Dropout
from dream_jax.storage.runs import find_checkpoint
from dream_jax.systems import new_learner
from dream_jax.transformer.weights import hugging_face_tensors
from dream_jax.workflows.export import export
from tests import helpers
from tests.decoder.random_models import torch, transformers
from tests.workflows.test_export_scores import ROWS, assert_loads_back, printed_scores, saved

SMALL = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 4}
SMALL |= {"intermediate_size": 48, "vocab_size": 1027, "pad_token_id": 0}
MODERN = SMALL | dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
FAMILIES = {
    "bert": SMALL | {"max_position_embeddings": 48},  # Too few, so each option cuts the dialogue.
    "roberta": SMALL | {"pad_token_id": 1, "type_vocab_size": 1},
    "modernbert": MODERN | {"local_attention": 8, "classifier_pooling": "mean"},
}
PUBLISHED = {"model.share_dialogue": False, "model.lora_rank": 0, "model.truncation": "start"}
ASKED = helpers.questions(
    ["W: The bus leaves at ten. Shall we walk?", "M: No, it is raining. Let us take a taxi."],
    ["What does the man want to do?", "Take a taxi.", "Take the bus at ten.", "Walk."],
    ["Where will he go?", "To the shop.", "Home."],
)


def random_encoder(family, folder, kind="MultipleChoice", **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **FAMILIES[family] | settings)
    model = getattr(transformers, f"AutoModelFor{kind}").from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer = tiny_tokenizer(paired=True)
    if family == "roberta":
        ids = [(name, tokenizer.token_to_id(name)) for name in ("[SEP]", "[CLS]")]
        tokenizer.post_processor = processors.RobertaProcessing(*ids)
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


def config_for(backbone, settings=PUBLISHED, plugins=()):
    small = {"model.backbone": backbone, "model.spell_speakers": False, "train.row_length": 256}
    return dream_jax.load_config("encoder", small | {"model.frozen_layers": 0} | settings, plugins)


def their_logits(model, learner, question):
    """Each option alone, as the tokenizer's own encoding of a pair."""
    tokenizer = type(learner.backbone.tokenizer).from_str(learner.backbone.tokenizer.to_str())
    tokenizer.enable_truncation(learner.backbone.architecture.context, strategy="only_first")
    for option in question.options:
        dialogue = "\n".join(map(str, question.dialogue.turns))
        pair = tokenizer.encode(dialogue, f"{question.text} {option}")
        inputs = {"input_ids": pair.ids, "attention_mask": pair.attention_mask}
        inputs |= {"token_type_ids": pair.type_ids} if model.config.model_type == "bert" else {}
        shape = (1, 1, -1) if "MultipleChoice" in type(model).__name__ else (1, -1)
        yield model(**{name: torch.tensor(x).view(shape) for name, x in inputs.items()}).logits[0]


def assert_equals_transformers(theirs, config, asked, length=256):
    engine = helpers.make_engine(config)
    learner, (params, frozen) = engine.learner, engine.initial_parameters()
    expected = [torch.cat(list(their_logits(theirs, learner, each))) for each in asked]
    sum(
        -x.log_softmax(0)[q.label] / len(asked) for x, q in zip(expected, asked, strict=True)
    ).backward()
    examples = learner.encode(asked)
    for answer, scores in zip(engine.answer(params, examples), expected, strict=True):
        assert answer.scores == pytest.approx(scores.tolist(), abs=1e-3)
    plan = BatchPlan([(n,) for n in range(len(examples.trees))], len(examples.trees), length)
    grads, _ = helpers.gradients(engine, params, frozen, examples, plan)
    ours = dict(hugging_face_tensors(grads, learner.backbone.architecture))
    ours |= learner.pooler.tensors(grads)
    helpers.assert_trees_close(
        ours, {k: x.grad.numpy() for k, x in theirs.named_parameters()}, 1e-3
    )
    return examples


@pytest.mark.parametrize("family", FAMILIES)
def test_the_published_form_has_transformers_scores_and_gradients(family, tmp_path):
    theirs = random_encoder(family, tmp_path)
    examples = assert_equals_transformers(theirs, config_for(tmp_path), ASKED)
    assert bool(examples.truncated) == (family == "bert")


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_an_entailment_head_gives_the_starting_score(family, tmp_path):
    names = {0: "neutral", 1: "CONTRADICTION", 2: "Entailment"}
    theirs = random_encoder(family, tmp_path, "SequenceClassification", id2label=names)
    config = config_for(tmp_path, PUBLISHED | {"model.lora_rank": 2})
    logits = their_logits(theirs, new_learner(config), ASKED[0])
    (answer,) = dream_jax.load(config).answer(ASKED[:1])
    assert answer.scores == pytest.approx([(x[2] - x[1]).item() / 2 for x in logits], abs=1e-3)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {"model.speaker_embedding": True, "model.truncation": "end"}),
        ("roberta", {"model.frozen_layers": 1, "model.speaker_embedding": True}),
        ("modernbert", {}),
        ("bert", PUBLISHED | {"model.speaker_embedding": True}),
    ],
)
def test_an_export_gives_the_same_scores_one_option_at_a_time(family, settings, tmp_path):
    """Its score.py is a plain reference for the shared form: transformers, given the mask."""
    random_encoder(family, tmp_path / "backbone", max_position_embeddings=60)
    config = config_for(tmp_path / "backbone", {"model.truncation": "start"} | settings)
    run = saved(config, tmp_path / "run")
    export(find_checkpoint(run), tmp_path / "exported")
    (tmp_path / "rows.json").write_text(json.dumps(ROWS))
    system, asked = dream_jax.load(run), dream_jax.load_questions(tmp_path / "rows.json")
    for answer, theirs in zip(
        system.answer(asked), printed_scores(tmp_path / "exported", ROWS), strict=True
    ):
        assert answer.scores == pytest.approx(theirs, abs=1e-3)
    opened = transformers.AutoModelForMultipleChoice.from_pretrained(
        tmp_path / "exported", output_loading_info=True
    )
    assert not any(opened[1].values())
    frozen = config.model.frozen_layers
    assert_loads_back(tmp_path / "exported", "encoder", system.answer(asked), frozen_layers=frozen)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "exported")
    assert (tokenizer.cls_token, tokenizer.sep_token) == ("[CLS]", "[SEP]")


def test_the_keys_that_transformers_4_reads_describe_a_modernbert(tmp_path):
    bases = {"local_rope_theta": 50.0, "global_rope_theta": 900.0, "global_attn_every_n_layers": 2}
    random_encoder("modernbert", tmp_path / "backbone", num_hidden_layers=3, **bases)
    run = saved(config_for(tmp_path / "backbone"), tmp_path / "run")
    export(find_checkpoint(run), tmp_path / "out")
    assert json.loads((tmp_path / "out/config.json").read_text()).items() >= bases.items()


def test_an_export_with_a_plugins_head_loads_back_with_that_plugin(tmp_path):
    plugins = [helpers.ROOT / "examples/dual_attention.py"]
    run = saved(config_for("tiny-bert", {}, plugins), tmp_path / "run")
    export(find_checkpoint(run), tmp_path / "out")
    (tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    expected = dream_jax.load(run).answer(dream_jax.load_questions(tmp_path / "questions.jsonl"))
    assert_loads_back(tmp_path / "out", "encoder", expected, plugins, frozen_layers=0)


def test_a_model_tuned_for_multiple_choice_is_scored_in_that_form(tmp_path, capfd):
    theirs = random_encoder("bert", tmp_path)
    named = {"model.backbone": tmp_path, "model.frozen_layers": 0}
    capfd.readouterr()
    (answer,) = dream_jax.load("encoder", named).answer(ASKED[:1])
    assert not capfd.readouterr().err
    expected = torch.cat(list(their_logits(theirs, new_learner(config_for(tmp_path)), ASKED[0])))
    assert answer.scores == pytest.approx(expected.tolist(), abs=1e-3)
    told = dream_jax.load_config("encoder", named | {"model.share_dialogue": True})
    assert told.model.share_dialogue and not told.model.spell_speakers


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tied_table_may_be_stored_under_the_decoders_name(family, tmp_path, capfd):
    theirs = random_encoder(family, tmp_path, "MaskedLM")
    names = {x: name for name, x in theirs.named_parameters(remove_duplicate=False)}  # The last.
    tensors = {name: x.detach().numpy() for x, name in names.items()}
    assert not [
        name
        for name in tensors
        if name.endswith(("word_embeddings.weight", "tok_embeddings.weight"))
    ]
    save_file(tensors, tmp_path / "model.safetensors")
    values = dict(new_learner(config_for(tmp_path)).initial_values())
    np.testing.assert_array_equal(values["tokens"], theirs.get_input_embeddings().weight.detach())
    check_head(config_for(tmp_path))
    assert "Nothing is trained" in capfd.readouterr().err


@pytest.mark.parametrize("shared", [True, False])
def test_co_attention_reads_each_options_own_parts(shared, sample):
    plugin = helpers.ROOT / "examples/dual_attention.py"
    engine = helpers.make_engine(
        config_for("tiny-bert", {"model.share_dialogue": shared}, [plugin])
    )
    learner, (params, frozen) = engine.learner, helpers.perturbed(engine, 0.2)
    params |= frozen
    (among_others, *_) = engine.answer(params, learner.encode([*ASKED, sample[0]]))
    examples = learner.encode(ASKED[:1])
    batch = examples.arrays([(0,)], 256)
    hidden = jax.jit(lambda p: learner.forward(p, batch, Dropout(), False).plain_BTD[0])(params)
    part, first, end = (batch[name][0] for name in ("part", "first", "end"))
    for last, score in zip(
        np.flatnonzero(batch["question"][0] >= 0), among_others.scores, strict=True
    ):
        seen = (first <= last) & (last < end)
        passage, rest = hidden[seen & (part == 2)], hidden[seen & (part > 2)]

        def attended(a, b):
            q, k, v = (x @ params[f"duma_{name}"] for x, name in [(a, "q"), (b, "k"), (b, "v")])
            return (jax.nn.softmax(q @ k.T / q.shape[1] ** 0.5) @ v).mean(0)

        joined = np.concatenate([attended(passage, rest), attended(rest, passage)])
        assert score == pytest.approx(float(joined @ params["duma_score"]), abs=1e-3)


@pytest.mark.parametrize(
    ("config", "settings", "needed"),
    [
        ("encoder", {"model.score": "likelihood"}, "score=head"),
        ("encoder", {"model.prompt": "chat"}, "prompt=pair"),
        ("tiny", {}, "lm_weight=0 --config.model.prompt=pair"),
        ("tiny", {"model.backbone": "tiny-gpt2", "model.share_dialogue": False}, "dialogue=True"),
    ],
)
def test_what_suits_only_the_other_kind_of_model_is_refused(config, settings, needed):
    small = {"model.backbone": "tiny-bert", "model.frozen_layers": 0}
    with pytest.raises(UserError, match=needed):
        new_learner(dream_jax.load_config(config, small | settings))
