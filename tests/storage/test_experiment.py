"""What tells two experiments apart, and what does not."""

import shutil

import pytest

import dream_jax
from dream_jax import plugins
from dream_jax.errors import UserError
from dream_jax.storage.experiment import DATA, SEED, Experiment, content, differences
from dream_jax.storage.runs import Run
from dream_jax.workflows import dependencies
from dream_jax.workflows.dependencies import experiment_of, fingerprint
from tests import helpers
from tests.training.test_init_from import write_llama

CONSTANT = """
from dream_jax import Answer, Classical, Plugin
scorer = lambda *_: lambda asked: [Answer((0.0, 1.0, {})) for _ in asked]
PLUGIN = Plugin(keys=dict(system="constant"), systems=dict(constant=Classical(scorer)))
"""


def test_only_what_takes_effect_and_was_recorded_differs():
    one = Experiment.of(helpers.tiny(), data={"train": "a"}, resources={"model.backbone": "b"})
    assert Experiment.read(one.to_json()) == one
    other = Experiment(
        {**one.settings, SEED: 1, "reader.hidden": 1, "model.lora_alpha": 1},
        {"train": "a", "dev": "c"},
        {"model.backbone": "d"},
    )
    assert differences(one, other).keys() == {SEED, DATA, content("model.backbone")}
    assert differences(one, other, [SEED, DATA]).keys() == {content("model.backbone")}
    assert not differences(Experiment.read({"config": one.settings}), one)


def test_a_backbone_is_known_by_its_weights(tmp_path):
    config = helpers.tiny({"model.backbone": write_llama(tmp_path / "llama")})
    before = experiment_of(config)
    shutil.rmtree(tmp_path / "llama")
    assert not differences(before, experiment_of(config, missing_ok=True))
    write_llama(tmp_path / "llama", seed=1)
    assert differences(before, experiment_of(config)).keys() == {content("model.backbone")}


@pytest.mark.parametrize("name", ["chat_template.jinja", "tokenizer_config.json"])
def test_a_fingerprint_covers_a_backbones_small_files(name, tmp_path):
    config = helpers.tiny({"model.backbone": write_llama(tmp_path / "llama")})
    (tmp_path / "llama" / name).write_text("{}")
    before = fingerprint(config, None)
    (tmp_path / "llama/notes.txt").write_text("Never read.")
    assert fingerprint(config, None) == before
    (tmp_path / "llama" / name).write_text('{"chat_template": "Other"}')
    assert fingerprint(config, None) != before


@pytest.mark.parametrize("name", ["own_helper.py", "own_package/deep.py", "words.txt"])
def test_a_fingerprint_covers_what_a_plug_in_imports_or_names(name, tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "_loaded", {})
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_package").mkdir()
    contents = {
        "own_helper.py": "import numpy\nfrom own_package import deep\n",
        "own_package/deep.py": "",
        "words.txt": "",
        "constant.py": CONSTANT.format(2).replace(
            "keys=dict(", f"keys=dict(w='{tmp_path}/words.txt', "
        )
        + "def later():\n    import own_helper\n",
    }
    for file, text in contents.items():
        (tmp_path / file).write_text(text)
    config = dream_jax.load_config("dsw", plugins=[tmp_path / "constant.py"])
    dependencies._imports_of_plugins.cache_clear()  # As in a new process.
    before = fingerprint(config, None)
    dream_jax.train(config, "sample", tmp_path / "run")
    (tmp_path / name).write_text(contents[name] + "# Edited.")
    dependencies._imports_of_plugins.cache_clear()
    assert fingerprint(config, None) != before
    if name.endswith(".py"):
        with pytest.raises(UserError, match="a file that a plug-in imports has been edited"):
            dream_jax.train(config, "sample", tmp_path / "run")


def test_a_newer_commit_on_the_hub_does_not_stop_a_resume(tiny_run, tmp_path, monkeypatch):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    monkeypatch.setattr(dependencies, "_backbone", lambda _: {"model.backbone": "newer"})
    assert dream_jax.train(helpers.tiny(), "sample", run)
    assert Run(run).experiment() == Run(tiny_run).experiment()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny-gpt2").mkdir()  # A folder has no commits to keep to.
    with pytest.raises(UserError, match=r"model\.backbone names has other content"):
        dream_jax.train(helpers.tiny(), "sample", run)


def test_a_mixture_of_format_2_is_the_same_unless_some_of_it_is_now_left_out():
    config, hashes = helpers.tiny({"train.mix": "other"}), {"train": "a"}
    now = Experiment.of(config, data=hashes)
    stored = {key: x for key, x in now.settings.items() if key != "train.keep_mixed_overlap"}
    old = Experiment.read({"config": stored, "data_hashes": hashes})
    assert not differences(old, now)
    fewer = Experiment.of(config, data=hashes | {"non-overlapping": "b"})
    assert differences(old, fewer).keys() == {"train.keep_mixed_overlap", DATA}


def test_an_edited_plug_in_neither_scores_nor_resumes_a_run_and_its_copy_does(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(plugins, "_loaded", {})
    file, run = tmp_path / "constant.py", tmp_path / "run"
    file.write_text(CONSTANT.format(2))
    dream_jax.train(dream_jax.load_config("dsw", plugins=[file]), "sample", run)
    file.write_text(CONSTANT.format(-1))
    with pytest.raises(UserError, match="has been edited"):
        dream_jax.load(run, plugins=[file])
    with pytest.raises(UserError, match="has been edited") as refusal:
        dream_jax.train(dream_jax.load_config("dsw", plugins=[file]), "sample", run)
    (copy,) = run.glob("plugins/*/constant.py")
    assert f"--plugin={copy} " in str(refusal.value)
    assert dream_jax.train(dream_jax.load_config("dsw", plugins=[copy]), "sample", run)
    assert dream_jax.load(run).ask("M: Hi.", "Who?", ["a", "b", "c"]).prediction == 2
