"""Ideas in files of their own: those in examples/, and the mistakes that such a file may hold."""

import dataclasses
import re
import shutil

import jax
import numpy as np
import pytest

import dream_jax
from dream_jax import plugins
from dream_jax.errors import UserError
from dream_jax.nn.batches import BatchPlan
from dream_jax.nn.dropout import Dropout
from dream_jax.storage.runs import find_checkpoint
from dream_jax.systems import new_learner
from dream_jax.workflows.average import average
from dream_jax.workflows.export import export
from tests import helpers, plain_decoder

EXAMPLES = helpers.ROOT / "examples"
MARGIN, EVIDENCE = EXAMPLES / "margin_loss.py", EXAMPLES / "evidence_head.py"

FAMILY_AND_SYSTEM = """
from dream_jax import Answer, Classical, Plugin
from dream_jax.decoder.families import FAMILIES

llama = FAMILIES["llama"]
gelu_llama = llama._replace(traits=lambda json: llama.traits(json) | {"activation": "gelu_tanh"})


def fit(config, knowledge, questions):
    return {"size": sum(len(q.options[q.label]) for q in questions) / len(questions)}


def scorer(config, knowledge, fitted):
    return lambda asked: [
        Answer(tuple(-abs(len(option) - fitted["size"]) for option in q.options)) for q in asked
    ]


PLUGIN = Plugin(families={"gelu_llama": gelu_llama}, systems={"length": Classical(scorer, fit)})
"""


@pytest.fixture(autouse=True)
def nothing_loaded(monkeypatch):
    monkeypatch.setattr(plugins, "_loaded", {})


# Those that fit together share a run, and so a compilation. The tracker only watches.
OF_TRAINING = ["muon r_drop", "adversarial dora"]
GROUPS = ["evidence_head word_match", "margin_loss narrated_prompt turn_position", *OF_TRAINING]
GROUPS += sorted({x.stem for x in EXAMPLES.glob("*.py")} - {"tracker", *" ".join(GROUPS).split()})


@pytest.mark.parametrize("names", GROUPS)
def test_the_examples_train_resume_exactly_and_evaluate(names, sample, tmp_path):
    files = [EXAMPLES / f"{name}.py" for name in names.split()]
    data = EXAMPLES / "evidence.jsonl" if EVIDENCE in files else "sample"
    brief = {"train.max_steps": 4, "train.checkpoint_every": 2}
    config = dream_jax.load_config("tiny", brief, files)
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    assert dream_jax.train(config, data, whole)
    shutil.copytree(whole, resumed)
    shutil.rmtree(resumed / "checkpoints/4")
    assert dream_jax.train(config, data, resumed)
    helpers.assert_identical(whole / "checkpoints/4", resumed / "checkpoints/4")
    copies = {copy.name: copy.read_bytes() for copy in whole.glob("plugins/*/*")}
    assert copies == {file.name: file.read_bytes() for file in files}
    assert bool(helpers.logged(whole, "margin_loss")) == (MARGIN in files)

    plugins._loaded.clear()
    with pytest.raises(UserError, match=f"add --plugin={files[0].name}"):
        dream_jax.load(whole)
    system = dream_jax.load(whole, plugins=files)
    scored = dream_jax.evaluate(system, "sample").metrics["accuracy"]
    assert helpers.logged(whole, "dev_accuracy") == ([] if EVIDENCE in files else [(4, scored)])
    if names in OF_TRAINING:
        export(find_checkpoint(whole), tmp_path / "export")
        again = dream_jax.load("tiny", {"model.backbone": tmp_path / "export"}).answer(sample[:2])
        for ours, theirs in zip(system.answer(sample[:2]), again, strict=True):
            assert theirs.scores == pytest.approx(ours.scores, abs=1e-4)
    if "dora" in names:
        with pytest.raises(UserError, match="no known mean"):
            average([whole], tmp_path / "mean")


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_is_short_and_imports_only_public_names(file):
    source = file.read_text()
    assert len(source.splitlines()) < 60 and not re.search(r"(from|import) dream_jax\.", source)


def test_the_evidence_loss_follows_its_equation():
    config = dream_jax.load_config("tiny", {"model.dropout": 0}, [EVIDENCE])
    engine, asked = (
        helpers.make_engine(config),
        dream_jax.load_questions(EXAMPLES / "evidence.jsonl"),
    )
    asked = [*asked[:4], dataclasses.replace(asked[4], extra={})]
    (params, frozen), learner = helpers.perturbed(engine, 0.2), engine.learner
    expected, network = 0, jax.jit(lambda *x: learner.blueprint.bind(params)(*x).plain_BTD[0])
    for question in asked[:4]:
        own = plain_decoder.sequences(learner, question)[question.label]
        tokens, speakers = (np.pad([x], ((0, 0), (0, 128 - len(x)))) for x in own[:2])
        added = np.pad(params["speakers"], ((1, 0), (0, 0)))[speakers]
        hidden = network(tokens, plain_decoder.causal(tokens), Dropout(), added)
        pointer = hidden[len(own.tokens) - 1] @ params["pointer_from"]
        weights = jax.nn.softmax(
            hidden[: own.dialogue_size] @ params["pointer_to"] @ pointer / 32**0.5
        )
        sizes = [len(learner.backbone.tokenizer.encode(f"{t}\n")) for t in question.dialogue.turns]
        turn = np.repeat(range(len(sizes) + 1), [1, *sizes])
        expected -= np.log(weights[turn == question.extra["evidence"]].sum())
    examples = learner.encode(asked)
    rows = [(n,) for n in range(len(examples.trees))]
    grads, logged = helpers.gradients(
        engine, params, frozen, examples, BatchPlan(rows, len(rows), 256)
    )
    assert logged["evidence_loss"] == pytest.approx(expected / 5, 1e-4)
    assert np.abs(grads["pointer_to"]).max() > 0


def test_word_match_marks_just_the_tokens_of_words_that_were_said():
    config = dream_jax.load_config("tiny", {}, [EXAMPLES / "word_match.py"])
    asked = helpers.questions(["M: Zoë has tea."], ("Who has tea?", "Ask Zoë.", "A teacher"))
    lines = [line.strip() for line in new_learner(config).encode(asked).show().splitlines()]
    assert [line for line in lines if "said" in line] == ["said answer | Zoë"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("inputs={'x': Input('option', lambda q: [1])}", "'x' gives .1., and needs 3"),
        ("inputs={'x': Input('question', lambda q: 'high')}", "'x' gives 'high'"),
        ("inputs={'weight': Input('question', len)}", "already uses the name 'weight'"),
        ("heads={'x': Head(lambda *_: {'tokens': [0]})}", "already uses the name 'tokens'"),
        ("fields={'x': TokenField(1, of_tokens=lambda *_: [1])}", "one id per token"),
    ],
)
def test_a_seam_refuses_what_does_not_fit_it(table, message, sample, tmp_path):
    (file := tmp_path / "mine.py").write_text(f"from dream_jax import *\nPLUGIN = Plugin({table})")
    with pytest.raises(UserError, match=message):
        new_learner(dream_jax.load_config("tiny", {}, [file])).encode(sample[:1])


def test_the_margin_loss_follows_its_equation(sample):
    settings = {"model.dropout": 0, "margin.size": 0.3, "margin.weight": 3}
    engine = helpers.make_engine(dream_jax.load_config("tiny", settings, [MARGIN]))
    params, frozen = helpers.perturbed(engine)
    examples = engine.learner.encode(asked := sample[:6])
    gaps = [
        answer.scores[q.label] - np.delete(answer.scores, q.label).max()
        for q, answer in zip(asked, engine.answer(params, examples), strict=True)
    ]
    rows = [(n,) for n in range(len(examples.trees))]
    _, logged = helpers.gradients(engine, params, frozen, examples, BatchPlan(rows, len(rows), 256))
    assert logged["margin_loss"] == pytest.approx(np.maximum(0.3 - np.array(gaps), 0).mean(), 1e-4)
    parts = logged["option_loss"] + 2 * logged["lm_loss"] + 3 * logged["margin_loss"]
    assert logged["loss"] == pytest.approx(parts, 1e-5)


def test_one_file_adds_a_family_and_a_system(sample, tmp_path):
    from dream_jax.choice.backbone import BUILT_IN, tiny_tokenizer
    from dream_jax.storage.files import write_json

    (file := tmp_path / "mine.py").write_text(FAMILY_AND_SYSTEM)
    write_json(tmp_path / "config.json", BUILT_IN["tiny-llama"] | {"model_type": "gelu_llama"})
    tiny_tokenizer().save(str(tmp_path / "tokenizer.json"))
    settings = {"model.backbone": str(tmp_path), "model.pretrained": False, "model.head_init": 1}
    with pytest.raises(UserError, match="'gelu_llama' is not supported"):
        dream_jax.load("tiny", settings)
    ours = dream_jax.load("tiny", settings, [file]).answer(sample[:1])
    llama = dream_jax.load("tiny", settings | {"model.backbone": "tiny-llama"}).answer(sample[:1])
    assert np.abs(np.subtract(ours[0].scores, llama[0].scores)).max() > 1e-3

    with pytest.raises(UserError, match="length"):
        dream_jax.load("tiny", {"system": "length"})
    config = dream_jax.load_config("tiny", {"system": "length"}, [file])
    dream_jax.train(config, "sample", tmp_path / "run")
    options = ["No.", "At the library.", "Somewhere that lies a very long way from here, no doubt."]
    assert dream_jax.load(tmp_path / "run").ask("M: Hi.", "Where?", options).prediction == 1


def test_an_error_inside_the_compiled_step_shows_the_users_line(tmp_path):
    (tmp_path / "mine.py").write_text(MARGIN.read_text().replace("wrong.max()", "wrong.best()"))
    flags = "--config=tiny", "--plugin=mine.py", "--data=sample", "--workdir=run"
    output = helpers.command("train", *flags, succeeds=False, cwd=tmp_path)
    assert re.search(r"mine\.py, line \d+:\n.*wrong\.best\(\).*\nAttributeError", output)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ny = x / 0", r"line 2:\n +y = x / 0\nZeroDivisionError"),
        ("def broken(:", r"mine\.py.*line 1"),
        ("x = 1", "must set PLUGIN"),
        ("PLUGIN = Plugin(keys={'train.row': 1})", "Did you mean 'train.rows'"),
        ("PLUGIN = Plugin(keys={'idea.sizes': [1]})", "must be text, a number"),
    ],
)
def test_a_faulty_file_gets_a_message_that_names_the_cause(source, message, tmp_path):
    header = "from dream_jax import Plugin\n" * ("Plugin" in source)
    (tmp_path / "mine.py").write_text(header + source)
    with pytest.raises(UserError, match=message):
        dream_jax.load_config("tiny", plugins=[tmp_path / "mine.py"])
