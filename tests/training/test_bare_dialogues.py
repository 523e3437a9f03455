"""Dialogues with no questions."""

import json

import jax
import numpy as np
import openpyxl
import pyarrow.parquet
import pytest

import dream_jax
from dream_jax.data.sources import load_with_bare
from dream_jax.errors import UserError
from dream_jax.nn.batches import BatchPlan
from dream_jax.nn.dropout import Dropout
from dream_jax.workflows.overlap_report import overlap
from dream_jax.workflows.training_data import load_training_data
from tests import helpers, plain_decoder

TALK = [["M: Tea, then?", "W: No; coffee."], ["Ann: It is 10:30."]]
TEXTS = ["\n".join(turns) for turns in TALK]


def workbook(path):
    book = openpyxl.Workbook()
    for cell in ["Dialogue", *TEXTS]:
        book.active.append([cell])
    book.save(path)


FILES = {
    "a.json": json.dumps([[turns, [], str(n)] for n, turns in enumerate(TALK)]),
    "a.jsonl": "\n".join(json.dumps({"id": n, "text": x}) for n, x in enumerate(TEXTS)),
    "a.csv": f'dialogue\n"{TEXTS[0]}"\n{TEXTS[1]}\n',
    "b.csv": f'id;conversation\n1;"{TEXTS[0]}"\n2;{TEXTS[1]}\n',
    "c.csv?choice=": f'dialogue,topic\n"{TEXTS[0]}",drink\n{TEXTS[1]},time\n',
    "a.txt": "\n".join(["dialogue", *map(" ".join, TALK)]),
    "a.xlsx": workbook,
    "a.parquet": lambda path: pyarrow.parquet.write_table(pyarrow.table({"dialog": TALK}), path),
}


def write_talk(path, dialogues):
    path.write_text(json.dumps([{"dialogue": list(map(str, turns))} for turns in dialogues]))
    return str(path)


@pytest.mark.parametrize("name", FILES)
def test_every_format_holds_them_and_only_training_takes_them(name, tmp_path):
    path, content = tmp_path / name.partition("?")[0], FILES[name]
    content(path) if callable(content) else path.write_text(content)
    found = load_with_bare(str(tmp_path / name), "train")
    assert [list(map(str, each.dialogue.turns)) for each in found if each.is_bare] == TALK
    with pytest.raises(UserError, match="has no questions"):
        dream_jax.load_questions(str(tmp_path / name))


def test_questions_under_unknown_names_are_not_taken_for_bare_dialogues(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"dialogue": TALK[0], "frage": "Was?"}))
    with pytest.raises(UserError, match="pass --field=choice= if there are only dialogues"):
        load_with_bare(tmp_path / "a.jsonl", "train")


@pytest.mark.parametrize("config", ["cpu", "encoder", "sar", "gbdtpp"])
def test_a_system_that_would_learn_nothing_from_them_refuses(config, tmp_path):
    mix = {"train.mix": write_talk(tmp_path / "talk.json", TALK)}
    with pytest.raises(UserError, match="lm_weight above 0"):
        load_training_data(dream_jax.load_config(config, mix), "sample")


def test_each_piece_weighs_as_a_question_and_no_token_is_lost(sample, tmp_path):
    turns = [turn for each in sample[:40:4] for turn in each.dialogue.turns]
    (bare,) = load_with_bare(write_talk(tmp_path / "talk.json", [turns]), "train")
    settings = {"model.dropout": 0, "model.speaker_embedding": False, "model.prompt": "text"}
    engine = helpers.make_engine(helpers.tiny(settings))
    learner, (params, frozen) = engine.learner, helpers.perturbed(engine)
    examples = learner.encode([sample[0], bare])
    pieces = [np.array([tree.trunk.tokens]) for tree in examples.trees[1:]]
    whole = learner.backbone.tokenizer.encode("".join(f"{turn}\n" for turn in turns)).ids
    assert np.hstack(pieces)[0].tolist() == whole and len(pieces) > 1

    def plain(params):
        total, network = 0, learner.blueprint.bind(params)
        for tokens in pieces:
            hidden = network(tokens, plain_decoder.causal(tokens), Dropout()).final_BTD[0, :-1]
            log_probs = jax.nn.log_softmax(hidden @ network.output_table.T)
            total -= 2 * log_probs[np.arange(len(hidden)), tokens[0, 1:]].mean()
        total += plain_decoder.loss_and_scores(learner, params, sample[:1])[0]
        return total / (len(pieces) + 1)

    plan = BatchPlan([(n,) for n in range(len(pieces) + 1)], len(pieces) + 1, 256)
    grads, metrics = helpers.gradients(engine, params, frozen, examples, plan)
    loss, expected = jax.jit(jax.value_and_grad(plain))(params)
    assert metrics["loss"] == pytest.approx(float(loss), rel=1e-5)
    helpers.assert_trees_close(grads, expected)


def test_they_train_alone_and_log_no_accuracy(sample, tmp_path):
    talk = write_talk(tmp_path / "talk.json", [each.dialogue.turns for each in sample[:9]])
    dream_jax.train(helpers.tiny({"train.shuffle_options": True}), talk, tmp_path / "run")
    losses = [loss for _, loss in helpers.logged(tmp_path / "run", "lm_loss")]
    assert losses[-1] < losses[0] - 0.5 and not helpers.logged(tmp_path / "run", "accuracy")


def test_overlap_finds_them_and_a_mixture_leaves_them_out(tmp_path):
    leaked = dream_jax.load_questions("sample", "dev")[0].dialogue
    talk = write_talk(tmp_path / "talk.json", [leaked.turns, *TALK])
    assert overlap("sample", "dev", talk)["dialogue_ids"] == [leaked.id]
    data, _ = load_training_data(helpers.tiny({"train.mix": talk}), "sample")
    assert sum(each.is_bare for each in data.train) == len(TALK)
