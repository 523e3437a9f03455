"""Ideas in files of their own: those in examples/, and the mistakes that such a file may hold."""

import re

import numpy as np
import pytest

import dream_jax
from dream_jax import plugins
from dream_jax.errors import UserError
from dream_jax.nn.batches import BatchPlan
from dream_jax.storage.runs import Run
from tests import helpers

EXAMPLES = helpers.ROOT / "examples"
MARGIN = EXAMPLES / "margin_loss.py"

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


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_trains_resumes_after_a_kill_and_evaluates(file, tmp_path):
    run, settings = tmp_path / "run", {"train.eval_every": 30, "train.max_steps": 10_000}
    flags = "--config=tiny", f"--plugin={file}", "--data=sample", *helpers.as_flags(settings)
    killed = helpers.start("train", *flags, f"--workdir={run}", devices=8 if file == MARGIN else 1)
    helpers.wait_for(Run(run).step_folders, killed)
    killed.kill()
    killed.communicate()
    with pytest.raises(UserError, match=f"add --plugin={file.name}"):
        dream_jax.load(run)
    assert [copy.read_bytes() for copy in run.glob(f"plugins/*/{file.name}")] == [file.read_bytes()]

    end = Run(run).checkpoints()[-1].step + 3
    config = dream_jax.load_config("tiny", settings | {"train.max_steps": end}, [file])
    assert dream_jax.train(config, "sample", run)
    assert [step for step, _ in helpers.logged(run, "loss")] == list(range(1, end + 1))
    system = dream_jax.load(run / f"checkpoints/{end}", plugins=[file])
    scored = dream_jax.evaluate(system, "sample").metrics["accuracy"]
    assert helpers.logged(run, "dev_accuracy")[-1] == (end, scored)
    assert bool(helpers.logged(run, "margin_loss")) == (file == MARGIN)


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
    from dream_jax.prompting.backbone import BUILT_IN, tiny_tokenizer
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


def test_a_changed_plug_in_is_announced(tmp_path, capsys):
    (file := tmp_path / "mine.py").write_text(FAMILY_AND_SYSTEM)
    config = dream_jax.load_config("tiny", {"system": "length"}, [file])
    dream_jax.train(config, "sample", tmp_path / "run")
    file.write_text(FAMILY_AND_SYSTEM + "# A second thought.\n")
    dream_jax.load(tmp_path / "run", plugins=[file])
    assert "mine.py has changed" in capsys.readouterr().err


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
