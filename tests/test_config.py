"""A key that the user gives takes effect, or is refused."""

import dataclasses
import re

import pytest

import dream_jax
from dream_jax.config import Implied, check_effect, flatten
from dream_jax.configs import load_config, overridden
from dream_jax.errors import UserError
from dream_jax.storage import hub
from dream_jax.storage.runs import Run
from tests import helpers

# The code that only some systems run, and the systems that run it.
READERS = "sar gar comatch"
OWN_CODE = {
    "boosting": "gbdtpp",
    "readers/*": READERS,
    "training/*": f"{READERS} decoder",
    **dict.fromkeys(["choice/*", "prompting/*", "transformer/*"], "decoder"),
}
EVERYTHING_ON = {
    "model.score": "likelihood",
    "model.lora_rank": 2,
    "model.shots": 1,
    "knowledge.conceptnet": "a",
    "knowledge.corpus": "b",
    "train.profile_from": 1,
    "train.mix": "c",
}


def is_accepted(name, overrides):
    try:
        load_config(name, overrides)
    except UserError as error:
        assert "would have no effect" in str(error)
        return False
    return True


def source(*patterns):
    paths = (path for each in patterns for path in helpers.ROOT.glob(f"dream_jax/{each}.py"))
    return "".join(path.read_text() for path in paths)


@pytest.mark.parametrize("name", ["dsw", "dswpp", "gbdtpp", "sar", "gar", "comatch", "ftlmpp"])
def test_every_key_is_refused_unless_the_systems_code_reads_it(name):
    config = load_config(name)
    own = [files for files, users in OWN_CODE.items() if config.system in users.split()]
    code = source(*own, "systems", "workflows/*", "knowledge/*", "data/*")
    code += " attention_dropout" if "attention_rate" in code else ""
    switched = {k: x for k, x in EVERYTHING_ON.items() if is_accepted(name, {k: x})}
    accepted = set()
    for key, value in flatten(config).items():
        if is_accepted(name, {key: value} | switched):
            accepted.add(key)
            assert re.search(rf"\b{key.rpartition('.')[2]}\b", code), key
    sections = {key.partition(".")[0] for key in accepted if "." in key}
    expected = {
        "dsw": "train",
        "dswpp": "train features knowledge",
        "gbdtpp": "train features knowledge boosting",
        "ftlmpp": "train mesh model",
    }
    assert sections == set(expected.get(name, "train mesh reader knowledge").split())
    assert ("train.learning_rate" in accepted) == ("mesh" in sections)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("tiny", {"train.epochs": 2, "train.max_steps": 5}),
        ("tiny", {"model.likelihood_init": 1}),
        ("tiny", {"model.length_normalisation": "tokens"}),
        ("tiny", {"model.lora_alpha": 1}),
        ("tiny", {"model.shots_from": "sample"}),
        ("tiny", {"train.profile_steps": 1}),
        ("tiny", {"train.eval_every": -1, "train.patience": 2}),
        ("tiny", {"train.eval_every": -1, "train.eval_questions": 5}),
        ("cpu", {"model.speaker_method": "roles"}),
        ("sar", {"reader.hops": 2}),
        ("comatch", {"reader.freeze_vectors": False}),
        ("gbdtpp", {"features.pmi": False}),
    ],
)
def test_a_key_that_another_switches_off_is_refused(name, overrides):
    assert not is_accepted(name, overrides)


def test_a_key_of_training_is_refused_where_nothing_is_trained():
    settings = [flatten(load_config("prompted"))]
    check_effect(["train.rows", "model.shots"], settings, training=False)
    with pytest.raises(UserError, match="nothing is trained"):
        check_effect(["train.init_from"], settings, training=False)


def test_epochs_take_the_place_of_a_configs_steps():
    edited = load_config("cpu")
    edited.train.epochs = 2
    assert edited == load_config("cpu", {"train.epochs": 2})
    assert (edited.train.epochs, edited.train.max_steps) == (2, 0)
    assert dataclasses.replace(helpers.tiny().train).max_steps == 20


def config_file(folder, *lines):
    body = ["config = dream_jax.load_config(base)", *lines, "return config"]
    text = "import dream_jax\ndef get_config(base='encoder'):\n    " + "\n    ".join(body)
    (folder / "mine.py").write_text(text)
    return str(folder / "mine.py")


@pytest.mark.parametrize("key", ["train.max_steps", "train.epochs"])
@pytest.mark.parametrize(("name", "own"), [("encoder", 750), ("overnight", 270)])
def test_whoever_sets_a_length_gets_a_schedule_of_that_length(name, own, key, tmp_path):
    plugin = tmp_path / "short.py"
    plugin.write_text(f"import dream_jax\nPLUGIN = dream_jax.Plugin(keys={{'{key}': 20}})")
    untouched = load_config(name, {"train.seed": 1})
    assert untouched.train.schedule_steps == own
    for config in (
        load_config(name, {key: 20}),
        load_config(name, plugins=[plugin]),
        load_config(f"{config_file(tmp_path, f'config.{key} = 20')}:{name}"),
        overridden(flatten(untouched), {key: "20"}),  # As a sweep's grid does.
    ):
        assert (config[key], config.train.schedule_steps) == (20, 0)
        assert config.train.max_steps == (20 if key == "train.max_steps" else 0)


def test_a_schedule_that_the_user_set_outlives_a_length(tmp_path):
    length, schedule = {"train.max_steps": 20}, {"train.schedule_steps": 750}
    lines = "config.train.schedule_steps = 750", "config.train.max_steps = 30"
    for config in (
        load_config("encoder", schedule | length),
        load_config(config_file(tmp_path, *lines), length),
        overridden(flatten(load_config("encoder", schedule)), length),
    ):
        assert (config.train.max_steps, config.train.schedule_steps) == (20, 750)


def test_a_run_that_is_extended_keeps_the_schedule_that_it_began_on(tiny_run, tmp_path):
    config = helpers.tiny({"train.max_steps": 10})
    config.train.schedule_steps = Implied(20)  # It stops short, as `encoder` does.
    dream_jax.train(config, "sample", tmp_path)
    config.train.max_steps = 20
    dream_jax.train(config, "sample", tmp_path)
    helpers.assert_identical(tmp_path / "checkpoints/20", tiny_run / "checkpoints/20")


def test_a_backbone_brings_its_form_under_the_keys_that_come_with_it(monkeypatch):
    form = {"model.share_dialogue": False, "model.truncation": "start", "unloaded.key": 1}
    monkeypatch.setattr(hub, "tuned_form", lambda *name: form if name == ("a/b", "v2") else {})
    named = {"model.backbone": "a/b", "model.revision": "v2"}
    model = load_config("encoder", named | {"model.truncation": "end"}).model
    assert (model.share_dialogue, model.truncation) == (False, "end")
    assert load_config("encoder", {"model.backbone": "a/b"}).model.share_dialogue


def test_a_config_file_takes_a_variant(tmp_path):
    (folder := tmp_path / "a:b").mkdir()
    path = config_file(folder)
    assert load_config(path).model == load_config("encoder").model
    variant = load_config(f"{path}:gar", {"reader.hops": 2})
    assert (variant.system, variant.base, variant.reader.hops) == ("gar", "mine:gar", 2)
    with pytest.raises(UserError, match=r"cpu.py failed: get_config\(\) takes 0"):
        load_config(f"{helpers.ROOT}/configs/cpu.py:x")


@pytest.mark.parametrize(("given", "meant"), [("auto", None), (True, True), ("false", False)])
def test_scanning_is_on_off_or_left_open(given, meant):
    assert load_config("pod", {"model.scan_layers": given}).model.scan_layers is meant


def test_patience_ends_a_run_of_so_many_steps(tmp_path):
    overrides = {"train.learning_rate": 0, "train.eval_every": 1, "train.patience": 1}
    assert dream_jax.train(helpers.tiny(overrides), "sample", tmp_path)
    assert len(helpers.logged(tmp_path, "loss")) == 2 and Run(tmp_path).is_finished()
