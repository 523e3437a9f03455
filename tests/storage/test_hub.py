"""Against a cache made here, and a mirror on loopback that has no files."""

import json

import huggingface_hub.constants
import pytest

from dream_jax.errors import UserError
from dream_jax.storage import hub
from tests import helpers

COMMIT = "a" * 40


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    folder = tmp_path / "cache/models--org--model/snapshots" / COMMIT
    folder.mkdir(parents=True)
    index = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    for name in ("config.json", "tokenizer.json", "one.safetensors", "two.safetensors"):
        (folder / name).write_text("{}")
    with helpers.serving(tmp_path / "mirror") as url:
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield folder


def test_a_sharded_model_in_the_cache_needs_no_request(snapshot, capsys):
    model = hub.find_model("org/model", COMMIT)
    assert [path.name for path in model.weight_files()] == ["one.safetensors", "two.safetensors"]
    assert "HEAD" not in capsys.readouterr().err  # The server's own log.
    (snapshot / "two.safetensors").unlink()
    with pytest.raises(UserError, match="Cannot download 'org/model'"):
        hub.find_model("org/model", COMMIT)
    assert "HEAD" in capsys.readouterr().err


def test_a_mirrors_bare_404_means_that_an_optional_file_is_absent(snapshot):
    assert hub.find_model("org/model", COMMIT).optional("chat_template.jinja") is None
