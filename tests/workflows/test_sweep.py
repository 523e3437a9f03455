import csv
import functools
import json
import re
import shutil
import signal
import statistics
import types

import pytest

import dream_jax
from dream_jax import UserError
from dream_jax.choice.learner import ChoiceLearner
from dream_jax.data.types import Answer
from dream_jax.errors import DivergedError, Stopped
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage.hub import ModelFiles
from dream_jax.storage.runs import find_checkpoint
from dream_jax.training.engine import Engine
from dream_jax.workflows import dependencies, runner, trials
from dream_jax.workflows.runner import Split
from dream_jax.workflows.sweep import parse_grid, sweep
from dream_jax.workflows.train import train_to_end
from tests import helpers
from tests.training.test_init_from import write_llama
from tests.training.test_watching import STOPPING

RATES = "train.learning_rate=2e-3,5e-4"
TINY = "system=decoder", "model.backbone=tiny-gpt2"
FIRST_RUN = "train.learning_rate=0.002/seed0"  # The same as `tiny_run`.


def quick(folder, *axes, seeds=2, name="dsw", overrides=None, data="sample", **options):
    config = dream_jax.load_config(name, overrides)
    return sweep(config, parse_grid(axes), seeds, data, folder, **options)


def with_test(folder):
    return sorted(str(path.parent.relative_to(folder)) for path in folder.glob("*/*/test"))


def assert_no_old_result(repeat, training, refusal, folder):
    """A trained run is refused, and a system that was only scored is scored again."""
    (path,) = folder.glob("sweep/*/seed0/dev")
    before = Predictions.read(path).metrics["fingerprint"]
    if training:
        with pytest.raises(UserError, match=refusal):
            repeat()
    else:
        repeat()
        assert Predictions.read(path).metrics["fingerprint"] != before


def test_the_check_and_the_trials_tokenise_the_training_data_once(sample, tmp_path, monkeypatch):
    sizes, encode = [], ChoiceLearner.encode

    def counted(learner, questions):
        sizes.append(len(questions))
        return encode(learner, questions)

    monkeypatch.setattr(ChoiceLearner, "encode", counted)
    quick(tmp_path, RATES, seeds=1, name="tiny", overrides={"train.max_steps": 1})
    assert sizes.count(len(sample)) == 1


def test_a_killed_workers_run_is_taken_over_and_a_repeat_does_nothing(
    tiny_run, tmp_path, monkeypatch
):
    flags = "--config=tiny", "--data=sample", f"--workdir={tmp_path}", "--seeds=1"
    other = helpers.start("sweep", *flags, f"--grid={RATES}")
    left = []

    def kill_instead_of_waiting(seconds):
        left.append(len(list(tmp_path.glob("*/*/dev/metrics.json"))))
        other.kill()
        other.wait()

    monkeypatch.setattr(trials, "time", types.SimpleNamespace(sleep=kill_instead_of_waiting))
    try:
        helpers.wait_for((tmp_path / FIRST_RUN / "checkpoints/10").exists, other)
        other.send_signal(signal.SIGSTOP)  # It lives, and holds its run.
        result = quick(tmp_path, RATES, seeds=1, name="tiny")
    finally:
        other.kill()
        other.communicate()
    assert left == [1]
    helpers.assert_identical(tmp_path / FIRST_RUN / "checkpoints/20", tiny_run / "checkpoints/20")
    best, page = find_checkpoint(tiny_run), (tmp_path / "sweep.md").read_text()
    assert result["settings"][0]["dev"]["accuracies"] == [best.info["dev_accuracy"]]
    assert re.search(
        rf"=0.002 +\| +{100 * best.info['dev_accuracy']:.1f}.*\| +{best.step} \|", page
    )

    shutil.rmtree(tmp_path / FIRST_RUN / "checkpoints")  # As when the disk fills up.
    monkeypatch.setattr(runner, "score", None)
    monkeypatch.setattr(runner, "train_to_end", None)
    assert quick(tmp_path, "train.learning_rate=0.002,0.0005,2e-3", seeds=1, name="tiny") == result
    assert (tmp_path / "sweep.md").read_text() == page
    with pytest.raises(UserError, match=r"different run: config\.train\.warmup was"):
        quick(tmp_path, RATES, seeds=1, name="tiny", overrides={"train.warmup": 0.5})


def test_seeds_and_rates_share_one_backbone_and_its_programs(sample, tmp_path, monkeypatch):
    calls = []

    def count(owner, name):
        original = getattr(owner, name)

        def counted(*arguments, **options):
            calls.append(name)
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    for owner, name in (Engine, "_train_step"), (Engine, "_score_step"), (ModelFiles, "tensors"):
        count(owner, name)
    backbone = {"model.backbone": write_llama(tmp_path / "llama"), "train.max_steps": 1}
    helpers.write_dream(tmp_path / "data/train.json", sample[:4])
    data = helpers.write_dream(tmp_path / "data/dev.json", sample[-1:]).parent
    options = {"name": "tiny", "overrides": helpers.LLAMA_LORA | backbone, "data": data}
    result = quick(tmp_path / "sweep", RATES, **options)
    assert calls.count("tensors") == calls.count("_train_step") == 1 >= calls.count("_score_step")
    last = tmp_path / "sweep" / result["settings"][1]["folder"] / "seed1"
    dream_jax.train(find_checkpoint(last).config, data, tmp_path / "alone")
    helpers.assert_identical(last / "checkpoints/1", tmp_path / "alone/checkpoints/1")


def test_two_hosts_sweep_together(tmp_path):
    flags = "--config=tiny", "--data=sample", f"--workdir={tmp_path}", "--config.train.max_steps=1"
    flags += "--seeds=2", "--test"
    pair = [helpers.start("sweep", *flags, *own) for own in helpers.cluster_flags()]
    leader, other = map(helpers.finish, pair)
    assert "The winner is base" in leader and "winner" not in other
    result = json.loads((tmp_path / "sweep.json").read_text())
    system = dream_jax.load(tmp_path / "base/seed1")
    expected = dream_jax.evaluate(system, "sample", "test")
    assert result["test"]["accuracies"][1] == expected.metrics["accuracy"]
    for ours, theirs in zip(
        Predictions.read(tmp_path / "base/seed1/test").rows, expected.rows, strict=True
    ):
        assert ours.scores == pytest.approx(theirs.scores, abs=1e-4)


def test_the_figures_are_those_of_the_runs_and_only_the_winner_sees_test(tmp_path):
    result = quick(tmp_path, "system=random,dsw", "hide_dialogue=true,false", seeds=3, test=True)
    assert json.loads((tmp_path / "sweep.json").read_text())["winner"] == result["winner"]
    expected = {}
    for setting in result["settings"]:
        made = [dream_jax.load("dsw", setting["values"] | {"train.seed": n}) for n in range(3)]
        each = [dream_jax.evaluate(system, "sample").metrics["accuracy"] for system in made]
        assert setting["dev"]["accuracies"] == each
        assert setting["dev"]["deviation"] == pytest.approx(statistics.stdev(each))
        expected[setting["folder"]] = statistics.mean(each)
    winner = max(expected, key=expected.get)
    assert result["winner"] == winner and len(set(expected.values())) > 1
    table = (tmp_path / "sweep.md").read_text()
    for setting in result["settings"]:
        if gap := expected[setting["folder"]] - expected[winner]:
            low, high = setting["from_winner"]["interval"]
            assert setting["from_winner"]["difference"] == pytest.approx(gap) and low < gap < high
            assert f" {100 * gap:+.1f} |" in table
    with (tmp_path / "sweep.csv").open(encoding="utf-8-sig", newline="") as file:
        for row, setting in zip(csv.DictReader(file), result["settings"], strict=True):
            assert float(row["Dev"]) == pytest.approx(100 * expected[setting["folder"]])
            assert float(row["Dev: spread"]) == pytest.approx(100 * setting["dev"]["deviation"])
            assert row["Dev, trained on"] == "0"
            assert bool(row["Test"]) == (setting["folder"] == winner)
    latex = (tmp_path / "sweep.tex").read_text().replace(r"\allowbreak{}", "")
    assert latex.count(r"hide\_dialogue=") == 4
    assert with_test(tmp_path) == [f"{winner}/seed{n}" for n in range(3)]
    saved = Predictions.read(tmp_path / winner / "seed2/test").metrics
    assert (saved["split"], saved["accuracy"]) == ("test", result["test"]["accuracies"][2])


def test_test_is_scored_only_when_asked_and_an_earlier_look_at_it_is_told(tmp_path):
    assert quick(tmp_path, "hide_dialogue=true")["test"] is None
    assert with_test(tmp_path) == []
    assert quick(tmp_path, "hide_dialogue=true", test=True)["tested_before"] == []
    quick(tmp_path, "hide_dialogue=false")
    assert "before, for hide_dialogue=True." in (tmp_path / "sweep.md").read_text()


def test_an_edited_table_is_not_replaced(tmp_path):
    quick(tmp_path, seeds=1)
    with (tmp_path / "sweep.tex").open("a") as table:
        table.write("% My caption.")
    with pytest.raises(UserError, match=r"sweep\.tex.*edited"):
        quick(tmp_path, seeds=1)


def test_a_diverged_seed_is_recorded_and_bars_its_setting_but_other_errors_end_it(
    tmp_path, monkeypatch
):
    def failing(error):
        def train(config, *rest):
            if (config.system, config.train.seed) == ("random", 1):
                raise error
            return train_to_end(config, *rest)

        return train

    monkeypatch.setattr(runner, "train_to_end", failing(UserError("The disk is full.")))
    with pytest.raises(UserError, match="disk is full"):
        quick(tmp_path, "system=dsw,random")
    monkeypatch.setattr(runner, "train_to_end", failing(DivergedError("Not finite.")))
    result = quick(tmp_path, "system=dsw,random")
    dsw, random = (setting["dev"] for setting in result["settings"])
    assert random["diverged"] == [None, "Not finite."] and random["accuracies"][0] >= dsw["mean"]
    assert result["winner"] == "system=dsw"
    monkeypatch.setattr(runner, "train_to_end", None)
    assert quick(tmp_path, "system=dsw,random") == result
    assert quick(tmp_path, "system=random")["winner"] is None
    assert re.search(r"\| +diverged \|.*none wins", (tmp_path / "sweep.md").read_text(), re.DOTALL)


def test_a_finished_run_does_not_stand_for_a_mixture_that_has_changed(sample, tmp_path):
    other = helpers.write_dream(tmp_path / "other.json", sample[:3])
    quick(tmp_path, f"train.mix={other}", seeds=1)
    helpers.write_dream(other, sample[:4])
    with pytest.raises(UserError, match=r"other\.json train data has changed"):
        quick(tmp_path, f"train.mix={other}", seeds=1)


DIVERGING = """
from dream_jax import Answer, Classical, Plugin
from dream_jax.data.types import Answer
from dream_jax.errors import DivergedError

def scorer(*_):
    def answer(questions):
        if MENDED:
            return [Answer((0.0, 1.0, 2.0)) for _ in questions]
        raise DivergedError("Not finite.")
    return answer

PLUGIN = Plugin(keys={"system": "mine"}, systems={"mine": Classical(scorer)})
"""


@pytest.mark.parametrize("training", [True, False])
def test_a_mended_plug_in_gets_a_new_run_and_an_edited_one_no_old_result(training, tmp_path):
    def swept(mended):
        (file := tmp_path / "mine.py").write_text(f"MENDED = {mended}{DIVERGING}")
        config = dream_jax.load_config("dsw", plugins=[file])
        return sweep(config, {}, 1, "sample", tmp_path / "sweep", training)

    assert swept(0)["winner"] is None
    assert swept(1)["winner"] == "base"
    assert_no_old_result(lambda: swept(2), training, r"plug-in mine\.py has been edited", tmp_path)


@pytest.mark.parametrize("training", [True, False])
def test_replaced_vectors_get_no_old_result(training, tmp_path):
    (vectors := tmp_path / "vectors.txt").write_text("tea 1 0")
    options = {"name": "dswpp", "overrides": {"knowledge.vectors": vectors}, "training": training}
    quick(tmp_path / "sweep", seeds=1, **options)
    vectors.write_text("tea 0 1")
    again = functools.partial(quick, tmp_path / "sweep", seeds=1, **options)
    assert_no_old_result(again, training, r"knowledge\.vectors names has other content", tmp_path)


def test_a_replaced_source_of_shots_gets_no_old_result(sample, tmp_path):
    shots = helpers.write_dream(tmp_path / "shots.json", sample[:1])
    data = helpers.write_dream(tmp_path / "data/dev.json", sample[-1:]).parent
    overrides = helpers.LLAMA_LORA | {"model.shots": 1, "model.shots_from": shots}
    options = {"name": "tiny", "overrides": overrides, "data": data, "training": False}
    quick(tmp_path / "sweep", seeds=1, **options)
    helpers.write_dream(shots, sample[9:10])
    assert_no_old_result(lambda: quick(tmp_path / "sweep", seeds=1, **options), False, "", tmp_path)


def test_a_run_that_trained_on_a_later_test_split_is_never_scored_on_it(sample, tmp_path):
    data = helpers.write_dream(tmp_path / "data/train.json", sample).parent
    helpers.write_dream(data / "dev.json", dream_jax.load_questions("sample"))
    options = {"overrides": {"train.drop_overlap": True}, "data": data, "seeds": 1}
    quick(tmp_path / "sweep", **options)
    helpers.write_dream(data / "test.json", sample[:9])
    with pytest.raises(UserError, match="non-overlapping data has changed"):
        quick(tmp_path / "sweep", test=True, **options)
    assert with_test(tmp_path / "sweep") == []


def test_a_signal_ends_the_whole_sweep_even_at_a_runs_last_step(tmp_path):
    (file := tmp_path / "stopping.py").write_text(STOPPING)
    config = dream_jax.load_config("tiny", {"train.max_steps": 7}, [file])
    with pytest.raises(Stopped, match="143"):
        sweep(config, {}, 2, "sample", tmp_path / "sweep")
    assert [path.name for path in tmp_path.glob("sweep/base/*")] == ["seed0"]


def test_predictions_of_other_code_are_scored_again(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(dependencies, "_package_hash", lambda: "before an edit")
        always_first = lambda _, asked, *__: [Answer((1.0, 0.0, 0.0)) for _ in asked]  # noqa: E731
        patch.setattr(dream_jax.systems.System, "answer", always_first)
        before = quick(tmp_path, seeds=1)["settings"][0]["dev"]["mean"]
    expected = dream_jax.evaluate(dream_jax.load("dsw"), "sample").metrics["accuracy"]
    assert quick(tmp_path, seeds=1)["settings"][0]["dev"]["mean"] == expected != before


def test_a_sweep_over_a_teachers_weight_repeats(sample, tmp_path, monkeypatch):
    about = {"name": "teacher", "logits": True, "config": {}}
    answers = [Answer((1.0, 0.0, 0.0))] * len(sample)
    Split.load("sample", "train").predictions(answers, about).write(tmp_path / "teacher")
    (file := tmp_path / "mine.py").write_text(f"MENDED = 1{DIVERGING}")
    config = dream_jax.load_config("dsw", {"train.teacher": tmp_path / "teacher"}, [file])
    arguments = config, parse_grid(["train.teacher_weight=0.2,0.8"]), 1, "sample", tmp_path / "in"
    first = sweep(*arguments)
    monkeypatch.setattr(runner, "train_to_end", None)
    assert sweep(*arguments) == first


def test_a_grid_over_a_plugins_key_with_no_training(tmp_path):
    (tmp_path / "nth.py").write_text(
        "import dream_jax\n"
        "from dream_jax.data.types import Answer\n"
        "from dream_jax.systems import Classical\n"
        "def scorer(config, *_):\n"
        "    scores = tuple(float(n == config['nth.option']) for n in range(3))\n"
        "    return lambda questions: [Answer(scores) for _ in questions]\n"
        "keys = {'system': 'nth', 'nth.option': 0}\n"
        "PLUGIN = dream_jax.Plugin(keys=keys, systems={'nth': Classical(scorer)})\n"
    )
    config = dream_jax.load_config("dsw", plugins=[tmp_path / "nth.py"])
    grid, folder = parse_grid(["nth.option=0,1,2"]), tmp_path / "sweep"
    result = sweep(config, grid, 1, "sample", folder, training=False)
    labels = [question.label for question in dream_jax.load_questions("sample")]
    assert [s["dev"]["mean"] for s in result["settings"]] == [
        labels.count(n) / 20 for n in range(3)
    ]
    assert not list(folder.glob("*/*/checkpoints"))
    sweep(config, grid, 1, "sample", folder)
    with pytest.raises(UserError, match="holds a trained run"):
        sweep(config, grid, 1, "sample", folder, training=False)


def test_any_value_makes_one_folder_inside_the_workdir(tmp_path):
    values = ["../../up", "a,b", "", "a|b c", "x" * 400, "x" * 401]
    axis = "my.note=" + ",".join(f'"{value}"' for value in values)
    (file := tmp_path / "note.py").write_text(
        "import dream_jax\nPLUGIN = dream_jax.Plugin(keys={'my.note': ''})"
    )
    config = dream_jax.load_config("random", plugins=[file])
    result = sweep(config, parse_grid([axis]), 1, "sample", tmp_path / "in", training=False)
    assert [setting["values"]["my.note"] for setting in result["settings"]] == values
    found = list(tmp_path.rglob("seed0"))
    assert len(found) == 6 and all(p.parents[1].name == "in" and "," not in str(p) for p in found)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        (["train.learning_rate"], "Write --grid=KEY=VALUE,VALUE"),
        (["train.learning_rat=1"], "Did you mean 'train.learning_rate'"),
        (["train.learning_rate=1,fast"], "must be a number"),
        (["system=dsw,dws"], "Unknown system 'dws'"),
        (["train.mix=sample,nowhere"], "no data at 'nowhere'"),
        (["train.rows=1,2"], "train.rows would have no effect"),
        (["system=dsw,dswpp", "knowledge.vectors=,none.txt"], "there is no file none.txt"),
        ([*TINY, "model.prompt=text,txet"], "txet"),
        ([*TINY, "model.frozen_layers=1,2"], "frozen_layers must be under 2"),
        ([*TINY, "train.schedule_steps=0,3"], "reaches zero"),
        ([*TINY, "train.init_from=,nowhere"], "holds no checkpoint"),
        ([*TINY, "mesh.fsdp=1,3"], "mesh"),
        (["train.seed=1,2"], "Use --seeds"),
        (["train.rows=1", "train.rows=2"], "twice"),
        ([f"train.{key}=" + "1," * 99 + "1" for key in ("rows", "epochs")], "limit is 10,000"),
    ],
)
def test_a_bad_grid_is_refused_before_any_run(axes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        quick(tmp_path, *axes)
    assert not list(tmp_path.iterdir())


def test_a_grid_of_epochs_does_not_overrule_a_given_number_of_steps(tmp_path):
    with pytest.raises(UserError, match="would overrule"):
        quick(tmp_path, "train.epochs=1,2", name="tiny", given=["train.max_steps"])


@pytest.mark.parametrize("name", ["sweep.md", "sweep.json", "sweep.tex", "sweep.csv"])
def test_a_users_file_is_not_replaced(name, tmp_path):
    (tmp_path / name).write_text("# Sweep of mine\n")
    with pytest.raises(UserError, match="will not be replaced"):
        quick(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["# Sweep of mine\n"]
