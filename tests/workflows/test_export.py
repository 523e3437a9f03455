"""The export's files. test_export_scores.py compares what they compute."""

import json
import re
import shutil
import sys
import weakref

import numpy as np
import pytest
from safetensors.numpy import load_file

from dream_jax.errors import DamagedError, UserError
from dream_jax.storage import files, hub, model_folder, outputs
from dream_jax.storage.runs import Checkpoint, find_checkpoint
from dream_jax.workflows import export as exporting
from dream_jax.workflows.export import export
from tests import helpers


@pytest.fixture
def checkpoint(tiny_run):
    return find_checkpoint(tiny_run)


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.name != outputs.MANIFEST)
    return {str(x.relative_to(folder)): x.is_file() and x.read_bytes() for x in paths}


def test_shards_hold_the_checkpoints_weights_and_replace_an_earlier_export(
    checkpoint, tmp_path, monkeypatch
):
    export(checkpoint, tmp_path)
    first, whole = contents(tmp_path), load_file(tmp_path / "model.safetensors")
    saved = helpers.saved_arrays(checkpoint.path)
    assert np.array_equal(whole["transformer.wte.weight"], saved["params/tokens"])
    assert len(saved["params/tokens"]) == json.loads(first["config.json"])["vocab_size"] == 1027
    assert len({path.stat().st_mode for path in tmp_path.glob("*.*")}) == 1

    (tmp_path / "README.md").write_text("Mine.")
    (tmp_path / ".dream_jax-unfinished-killed").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(exporting, "_SHARD_BYTES", 100_000)
        export(checkpoint, tmp_path)
    model = hub.find_model(str(tmp_path))
    assert len(model.weight_files()) > 3 and not (tmp_path / "model.safetensors").exists()
    helpers.assert_trees_close(dict(model.tensors()), whole, tolerance=0)

    export(checkpoint, tmp_path)
    expected = first | {"README.md": b"Mine."}
    assert contents(tmp_path) == expected


def test_only_one_shard_is_held_at_a_time(tmp_path):
    made = []

    def tensors():
        for n in range(20):
            assert sum(each() is not None for each in made) <= 4
            made.append(weakref.ref(tensor := np.zeros(100, np.uint8)))
            yield f"tensor{n}", tensor

    with model_folder.replacing(files.as_path(tmp_path)) as staged:
        staged.add_shards(tensors(), 300)
    assert len(list(tmp_path.glob("model-*-of-00007.safetensors"))) == 7


def test_a_file_that_export_did_not_write_is_never_replaced(checkpoint, tmp_path):
    export(checkpoint, tmp_path / "first")
    for name in ["model.safetensors", "score.py", "dream_jax.json", "model-1.safetensors"]:
        for kind in ("exported", "empty"):
            folder = tmp_path / kind / name
            if kind == "exported":
                shutil.copytree(tmp_path / "first", folder)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("Mine.")
            before = contents(folder)
            with pytest.raises(UserError, match=r"not be replaced|holds other files"):
                export(checkpoint, folder)
            assert contents(folder) == before
    with pytest.raises(UserError, match="a file stands where a folder must be"):
        export(checkpoint, tmp_path / "first/config.json")


def test_score_py_needs_only_what_transformers_installs(checkpoint, tmp_path):
    export(checkpoint, tmp_path)
    sources = "".join(path.read_text() for path in tmp_path.rglob("*.py"))
    imported = set(re.findall(r"(?m)^ *(?:import|from(?= \S+ import)) (\w+)", sources))
    others = {"torch", "peft", "transformers", "tokenizers", "safetensors", "numpy", "jinja2"}
    assert imported - sys.stdlib_module_names == {"dream_text", *others}


def test_a_failed_export_leaves_the_earlier_one_whole(checkpoint, tmp_path, monkeypatch):
    export(checkpoint, tmp_path / "out")
    before = contents(tmp_path / "out")
    altered = Checkpoint(checkpoint.path, checkpoint.info | {"checksums": {"params": 1}})
    with pytest.raises(DamagedError, match="fail their checksum"):
        export(altered, tmp_path / "out")

    shutil.copytree(checkpoint.path, tmp_path / "20")
    (tmp_path / "20/params/manifest.ocdbt").write_bytes(b"")
    with pytest.raises(DamagedError, match="its params do not open"):
        export(Checkpoint.open(files.as_path(tmp_path / "20")), tmp_path / "out")

    save = model_folder.save_file
    monkeypatch.setattr(model_folder, "save_file", lambda x, path, **_: save(x, path / "nowhere"))
    with pytest.raises(UserError, match="Cannot write"):
        export(checkpoint, tmp_path / "out")
    assert contents(tmp_path / "out") == before


def test_a_checkpoints_own_backbone_is_not_replaced(checkpoint, tmp_path, monkeypatch):
    export(checkpoint, tmp_path)
    record = checkpoint.model() | {"name": str(tmp_path)}
    monkeypatch.setattr(Checkpoint, "model", lambda _: record)
    with pytest.raises(UserError, match="own backbone"):
        export(checkpoint, tmp_path)
