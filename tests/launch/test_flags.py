"""How every command reads its flags."""

import pytest
from absl import flags

from dream_jax.errors import UserError
from dream_jax.launch.main import COMMANDS
from tests import helpers
from tests.launch.reading import own_flags, read_flags

FLAGS = flags.FLAGS


def two_values(flag):
    if flag.boolean:
        return "true", "false"
    return getattr(flag.parser, "enum_values", ["1", "2"])[:2]


@pytest.mark.parametrize("command", [*COMMANDS, "tpu", "slurm"])
def test_a_repeated_flag_adds_to_its_list_or_is_refused(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "12":
        (tmp_path / name).write_text("import dream_jax\nPLUGIN = dream_jax.Plugin()")
    cli = read_flags(command)
    for name in set(own_flags()) - {"config.plugins"}:
        values = two_values(FLAGS[name])
        arguments = [f"--{name}={value}" for value in values]
        if isinstance(FLAGS[name], flags.MultiFlag):
            cli.parse(arguments)
            assert FLAGS[name].value == list(values)
        else:
            assert not isinstance(FLAGS[name].parser, flags.ListParser), name
            with pytest.raises(UserError, match=f"--{name} takes one value"):
                cli.parse(arguments)


def test_commas_add_to_a_list_too_but_split_no_folders_name(tmp_path):
    (folder := tmp_path / "a,b").mkdir()
    read_flags("ensemble", "--predictions=x,y", f"--predictions={folder}", "--predictions", "z")
    assert FLAGS.predictions == ["x", "y", str(folder), "z"]


def test_a_flag_file_is_overruled_by_what_includes_it_and_its_lists_grow(tmp_path):
    inner, outer = tmp_path / "inner", tmp_path / "outer"
    inner.write_text("\ufeff--config=cpu\r\n# A remark.\r\n\r\n--seeds=5\r\n--grid=a=1,2\r\n")
    outer.write_text(f"--seeds=6\n--flagfile={inner}\n--config.train.seed=1\n--workdir=old")
    cli = read_flags("sweep", "--workdir=new", "--flagfile", str(outer), "--grid=b=3")
    assert (FLAGS.seeds, FLAGS.workdir, FLAGS.grid) == (6, "new", ["a=1,2", "b=3"])
    assert cli.config().train.seed == 1

    outer.write_text("--seeds=6\n--seeds=7")
    with pytest.raises(UserError, match="--seeds takes one value"):
        read_flags("sweep", f"--flagfile={outer}")
    outer.write_text("--config=dsw\n--config.model.shots=1")
    with pytest.raises(UserError, match="would have no effect"):
        read_flags("sweep", f"--flagfile={outer}").config()
    outer.write_text(f"--flagfile={outer}")
    with pytest.raises(UserError, match="includes itself"):
        read_flags("sweep", f"--flagfile={outer}")


@pytest.mark.parametrize("key", ["model.remat", "model.scan_layers"])
def test_a_switch_may_stand_bare(key):
    for flag, meant in {
        "--config.{}": True,
        "--noconfig.{}": False,
        "--config.{}=0": False,
    }.items():
        assert read_flags("train", "--config=tiny", flag.format(key)).config()[key] is meant


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--seed=1", "--config.train.seed"),
        ("--learning_rate=1", "--config.train.learning_rate"),
        ("--config.steps=1", "--config."),
        ("--logdir=x", "--log_dir"),
        ("--zzz", "Did you mean"),
    ],
)
def test_an_unknown_flag_gets_a_few_near_names(typed, meant):
    with pytest.raises(UserError, match="Unknown flag") as refusal:
        read_flags("train", typed)
    assert meant in str(refusal.value) and str(refusal.value).count("--") <= 4


def test_the_flags_of_absl_and_of_jax_work_and_none_is_on_unasked(tmp_path):
    (tmp_path / "mine.py").write_text(  # It gives no config, so the command ends there.
        "import jax\nfrom absl import logging\nfrom dream_jax.console import say\n"
        "def get_config(word):\n"
        "    logging.debug('in detail'); logging.warning('of note')\n"
        "    say(f'{word} {jax.config.jax_debug_nans}')"
    )
    command = "train", "--config=mine.py:checks", "--data=sample", "--workdir=run"
    quiet = helpers.command(*command, cwd=tmp_path, succeeds=False)
    assert "checks False" in quiet and "of note" not in quiet
    asked = "--log_dir=logs", "--alsologtostderr", "--verbosity=1", "--jax_debug_nans"
    loud = helpers.command(*command, *asked, cwd=tmp_path, succeeds=False)
    assert "checks True" in loud and "] in detail" in loud
    logged = (tmp_path / "logs/dream-jax.INFO").read_text()
    assert all(f"] {each}" in logged for each in ("in detail", "checks True", "Error: mine.py"))
