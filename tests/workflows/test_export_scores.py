"""What an export computes in transformers and PEFT, and what its score.py prints."""

import contextlib
import io
import json
import re
import runpy
import shutil
import sys
from unittest import mock

import numpy as np
import pytest
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import dream_jax
from dream_jax.errors import UserError
from dream_jax.storage import hub
from dream_jax.storage.experiment import Experiment
from dream_jax.storage.runs import Run, find_checkpoint
from dream_jax.training.checkpoints import Saver
from dream_jax.training.engine import State
from dream_jax.workflows.export import export
from tests import helpers
from tests.decoder.random_models import (
    FAMILIES,
    byte_level,
    random_model,
    sentencepiece_style,
    torch,
    transformers,
)

LORA = helpers.LLAMA_LORA | {"model.spell_speakers": True, "model.speaker_embedding": False}
SHOTS = {"model.shots": 1, "model.shots_from": "sample"}
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
ROWS = [
    {
        "dialogue": [
            "w:  The bus leaves at ten. Shall we <s> walk?",
            "M: No, it\u2019s raining.",
            "Ann: Then I will call a taxi.",
        ],
        "question": question,
        "choice": options,
    }
    for question, *options in [
        ["What does the man want to do?", "Take a taxi.", "Take the bus at ten.", "Walk."],
        ["Where will Ann go?", "To the shop.", "Home."],
    ]
]
# A dialogue on one line and options with marks, which a file's parser takes apart.
ROWS[1] |= {"dialogue": "W: Tea? M: No. Ann: I go. M: Where?", "choice": ["A) Shop.", "B) Home."]}


def with_stop_tokens():
    tokenizer = Tokenizer.from_str(sentencepiece_style().to_str())
    tokenizer.add_special_tokens(["</s>", "<stop>"])
    return tokenizer


def saved(config, run, scale=0.05):
    """A checkpoint with made-up weights, which costs no training step."""
    engine = helpers.make_engine(config)
    with contextlib.closing(Saver(Run(run), engine.learner, Experiment.of(config))) as saver:
        saver.save(1, State(helpers.perturbed(engine, scale)[0], ()), None, {})
    return run


def saved_run(folder, family, overrides, tokenizer=with_stop_tokens):
    random_model(family, backbone := folder / "backbone", tokenizer, dtype="bfloat16")
    settings = {"bos_token": "<s>", "eos_token": "</s>", "extra_special_tokens": ["<stop>"]}
    (backbone / "tokenizer_config.json").write_text(json.dumps(settings | {"pad_token": "<none>"}))
    (backbone / "generation_config.json").write_text('{"eos_token_id": [1024, 1025]}')
    (backbone / "chat_template.jinja").write_text(TEMPLATE)
    return saved(helpers.tiny(overrides | {"model.backbone": backbone}), folder / "run")


def printed_scores(folder, rows):
    """Runs the export's score.py as a program, with no way to import dream_jax."""
    path = folder.parent / "questions.jsonl"
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    hidden = [name for name in sys.modules if name.startswith("dream_jax")]
    try:
        sys.modules.update(dict.fromkeys(held := {name: sys.modules[name] for name in hidden}))
        with (
            mock.patch.object(sys, "argv", ["score.py", str(path)]),
            mock.patch.object(sys, "path", [str(folder), *sys.path]),
            mock.patch.object(sys, "dont_write_bytecode", True),
            contextlib.redirect_stdout(io.StringIO()) as output,
        ):
            runpy.run_path(str(folder / "score.py"), run_name="__main__")
    finally:
        sys.modules.update(held)
        for name in [name for name in sys.modules if name.startswith("dream_text")]:
            del sys.modules[name]
    return list(map(json.loads, output.getvalue().splitlines()))


def assert_exported_scores(run, folder, plugins=(), adapter=False):
    system = dream_jax.load(run, plugins=plugins)
    export(find_checkpoint(run), folder, adapter)
    theirs = printed_scores(folder, ROWS)
    ours = system.answer(dream_jax.load_questions(folder.parent / "questions.jsonl"))
    for answer, scores in zip(ours, theirs, strict=True):
        assert scores == pytest.approx(answer.scores, abs=1e-3)
    assert_loads_back(folder, "prompted", ours, plugins)


def assert_loads_back(folder, config, expected, plugins=(), **overrides):
    """As a backbone, under a config that is not the one that it was trained with."""
    overrides = {f"model.{key}": x for key, x in (overrides | {"backbone": folder}).items()}
    system = dream_jax.load(config, overrides, plugins)
    again = system.answer(dream_jax.load_questions(folder.parent / "questions.jsonl"))
    for answer, before in zip(again, expected, strict=True):
        assert answer.scores == pytest.approx(before.scores, abs=1e-3)


@pytest.mark.parametrize(
    ("family", "overrides"),
    [
        ("llama", LORA | {"model.list_options": True, "model.length_normalisation": "tokens"}),
        ("qwen2", LORA | SHOTS | {"model.answer_with": "letter", "hide_dialogue": True}),
        ("qwen3", LORA | SHOTS | {"model.prompt": "chat", "model.speaker_embedding": True}),
        (
            "olmo2",
            LORA | {"model.frozen_dtype": "int8", "model.length_normalisation": "characters"},
        ),
        ("smollm3", {"model.frozen_layers": 1, "model.speaker_method": "roles"}),
        (
            "gemma3_text",
            {"model.lora_rank": 4, "model.dialogue_tokens": 9, "model.truncation": "end"},
        ),
        ("gemma4_text", {"model.lora_rank": 4, "model.score": "likelihood"}),
        ("gpt2", {"model.max_tokens": 40, "model.truncation": "relevant"}),
        ("openai-gpt", {"model.lora_rank": 4, "model.speaker_method": "three_segments"}),
    ],
)
def test_score_py_prints_the_scores_of_evaluate(family, overrides, tmp_path):
    tokenizer = byte_level if "gpt" in family else with_stop_tokens
    assert_exported_scores(saved_run(tmp_path, family, overrides, tokenizer), tmp_path / "out")
    before, after = (load_file(tmp_path / f"{x}/model.safetensors") for x in ("backbone", "out"))
    assert after.keys() == before.keys()
    for name, tensor in after.items() if family == "llama" else ():
        is_merged = tensor.ndim == 2 and re.search(r"\.\d\.", name)
        assert tensor.dtype.name == ("float32" if is_merged else "bfloat16")


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_an_exported_adapter_scores_the_same_in_peft_and_as_a_backbone(family, tmp_path):
    pytest.importorskip("peft", reason="install the torch extra")
    run = saved_run(tmp_path, family, LORA | {"model.frozen_layers": 1})
    export(find_checkpoint(run), tmp_path / "out")
    merged = load_file(tmp_path / "out/model.safetensors")
    assert_exported_scores(run, tmp_path / "out", adapter=True)
    assert not list((tmp_path / "out").glob("model*"))
    helpers.assert_trees_close(dict(hub.find_model(str(tmp_path / "out")).tensors()), merged, 1e-6)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({}, "without LoRA"),
        ({"model.lora_rank": 4}, "'tokens' adds tokens"),
        (LORA | {"model.frozen_dtype": "int8"}, "int8"),
    ],
)
def test_what_an_adapter_cannot_hold_is_refused(overrides, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        export(find_checkpoint(saved_run(tmp_path, "llama", overrides)), tmp_path / "out", True)


def test_an_export_keeps_its_special_tokens_and_its_template(tmp_path):
    checkpoint = find_checkpoint(saved_run(tmp_path, "llama", {}))
    shutil.rmtree(tmp_path / "backbone")
    export(checkpoint, out := tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    assert (tokenizer.bos_token, tokenizer.eos_token, len(tokenizer)) == ("<s>", "</s>", 1026)
    assert "<stop>" in tokenizer.all_special_tokens and tokenizer.chat_template == TEMPLATE
    assert transformers.GenerationConfig.from_pretrained(out).eos_token_id == [1024, 1025]


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "olmo3"])
def test_the_keys_that_transformers_4_reads_give_the_same_rotation(family, tmp_path):
    export(find_checkpoint(saved_run(tmp_path, family, LORA)), out := tmp_path / "out")
    tokens = torch.arange(60)[None]
    expected = transformers.AutoModelForCausalLM.from_pretrained(out)(tokens).logits
    config = json.loads((out / "config.json").read_text())
    assert config["rope_theta"] == FAMILIES[family]["rope_theta"]
    del config["rope_parameters"]
    (out / "config.json").write_text(json.dumps(config))
    logits = transformers.AutoModelForCausalLM.from_pretrained(out)(tokens).logits
    np.testing.assert_array_equal(logits.detach(), expected.detach())


def test_a_key_that_the_user_sets_wins_over_an_exports_own_with_a_warning(
    tiny_run, tmp_path, capfd
):
    export(find_checkpoint(tiny_run), tmp_path)
    dream_jax.load("tiny", {"model.backbone": tmp_path})
    assert not capfd.readouterr().err
    system = dream_jax.load("tiny", {"model.backbone": tmp_path, "model.speaker_embedding": False})
    assert not system.config.model.speaker_embedding
    assert re.search(
        r"(?s)speaker_embedding=True.*no place for .* speakers", capfd.readouterr().err
    )


def test_a_plugins_adapter_is_not_exported_for_peft(tmp_path):
    random_model("llama", backbone := tmp_path / "backbone")
    plugins = [helpers.ROOT / "examples/dora.py"]
    config = dream_jax.load_config("tiny", LORA | {"model.backbone": backbone}, plugins)
    run = saved(config, tmp_path / "run")
    with pytest.raises(UserError, match="a plug-in's, 'dora'"):
        export(find_checkpoint(run), tmp_path / "adapter", adapter=True)


def test_score_py_refuses_what_it_cannot_score_as_evaluate_would(tmp_path):
    run = saved_run(tmp_path, "llama", {"model.max_tokens": 10})
    export(find_checkpoint(run), tmp_path / "out")
    with pytest.raises(SystemExit, match=r"line 1: .*the model reads 10"):
        printed_scores(tmp_path / "out", ROWS)
    with pytest.raises(SystemExit, match="line 1: it has no 'choice'"):
        printed_scores(tmp_path / "out", [{}])

    (plugin := tmp_path / "asking.py").write_text(
        "from dream_jax import Plugin\nfrom dream_jax import Prompt\n"
        "PLUGIN = Plugin(prompts={'asking': Prompt(str)}, keys={'model.prompt': 'asking'})"
    )
    saved(dream_jax.load_config("tiny", plugins=[plugin]), tmp_path / "own")
    export(find_checkpoint(tmp_path / "own"), tmp_path / "out")
    with pytest.raises(SystemExit, match="prompt asking"):
        printed_scores(tmp_path / "out", ROWS)
    with pytest.raises(UserError, match=r"prompt asking.*--plugin"):
        dream_jax.load("tiny", {"model.backbone": tmp_path / "out"})
