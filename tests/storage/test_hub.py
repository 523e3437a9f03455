"""Model folders as people leave them, and a hub on loopback."""

import hashlib
import http.server
import json
import threading
from urllib.parse import urlsplit

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save
from tqdm import tqdm

from dream_jax.errors import UserError
from dream_jax.storage import hub

COMMIT, INDEX = "a" * 40, "model.safetensors.index.json"
PLACES = {"a": "one.safetensors", "b": "two.safetensors", "model.visual.c": "eyes.safetensors"}
SHARDED = {
    "config.json": b"{}",
    INDEX: json.dumps({"weight_map": PLACES}).encode(),
    "one.safetensors": save({"a": np.zeros(1)}),
    "two.safetensors": save({"b": np.zeros(1)}),
}


def folder_of(path, contents):
    path.mkdir(exist_ok=True)
    for name, content in contents.items():
        (path / name).write_bytes(content)
    return str(path)


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """Serves org/model, and lists the paths that are asked for."""
    paths, contents = [], SHARDED | {"consolidated.safetensors": b"The same weights again."}
    contents["eyes.safetensors"] = b"Only a vision tower."

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(path := urlsplit(self.path).path)
            listing = [
                {"type": "file", "path": name, "size": len(x), "oid": hashlib.sha1(x).hexdigest()}
                for name, x in contents.items()
            ]
            siblings = [{"rfilename": name} for name in contents]
            about = {"id": "org/model", "sha": COMMIT, "siblings": siblings}
            body = json.dumps(listing if "/tree/" in path else about).encode()
            body = contents.get(path.rpartition("/")[2], body)
            self.send_response(200 if "org/model" in path and "/gone" not in path else 404)
            if "/gone" in path:
                self.send_header("X-Error-Code", "RevisionNotFound")
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        yield paths
        server.shutdown()


def test_only_the_files_that_are_read_are_downloaded_and_only_once(asked, capsys):
    assert hub.find_model("org/model", weights=False).revision == COMMIT
    assert not [path for path in asked if path.endswith(".safetensors")]
    assert not capsys.readouterr().err
    assert list(dict(hub.find_model("org/model").tensors())) == ["a", "b"]
    assert not [path for path in asked if "consolidated" in path or "eyes" in path]
    asked.clear()
    capsys.readouterr()
    assert len(hub.find_model("org/model", COMMIT).weight_files()) == 2
    assert not asked and not capsys.readouterr().err
    with tqdm() as later:  # A bar that was left open would push it down the screen.
        assert later.pos == 0


def test_a_failed_download_gives_the_hubs_own_reason(asked, monkeypatch):
    with pytest.raises(UserError, match=r"Cannot download 'org/other'.*404"):
        hub.find_model("org/other")
    with pytest.raises(UserError, match=r"at the revision 'gone'.*Revision Not Found"):
        hub.find_model("org/model", "gone")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="HF_HUB_OFFLINE"):
        hub.find_model("org/model")


def test_the_small_files_are_all_that_is_read_of_an_adapter_and_its_base(tmp_path):
    texts = dict.fromkeys(["chat_template.jinja", "tokenizer_config.json", "notes.txt"], b"{}")
    settings = {"base_model_name_or_path": folder_of(tmp_path / "base", SHARDED | texts)}
    contents = {"adapter_config.json": json.dumps(settings).encode(), "tokenizer.json": b"{}"}
    factors = {"adapter_model.safetensors": save({})}
    found = hub.find_model(folder_of(tmp_path / "own", contents | factors)).small_files()
    of_base = ["config.json", INDEX, "chat_template.jinja", "tokenizer_config.json"]
    assert {*map(str, found)} == {
        *(f"{tmp_path}/own/{name}" for name in contents),
        *(f"{tmp_path}/base/{name}" for name in of_base),
    }


def test_one_whole_file_wins_over_a_stale_index(tmp_path):
    name = folder_of(tmp_path, SHARDED | {"model.safetensors": save({"new": np.zeros(1)})})
    assert list(dict(hub.find_model(name).tensors())) == ["new"]


@pytest.mark.parametrize(
    ("contents", "read", "cause"),
    [
        ({"pytorch_model.bin": b""}, "tensors", r"no model.safetensors.*\.bin.*save_pretrained"),
        ({INDEX: SHARDED[INDEX]}, "tensors", "no one.safetensors.*lists it"),
        ({"tokenizer.model": b""}, "tokenizer", "no tokenizer.json.*AutoTokenizer"),
        ({}, "config", "no config.json"),
        ({"adapter_config.json": b"{}"}, "config", "is an adapter.*names none"),
        (
            {"adapter_config.json": b'{"base_model_name_or_path": "/gone"}'},
            "config",
            "is an adapter.*'/gone' is neither",
        ),
        (
            {"adapter_config.json": b"{}", "adapter_model.bin": b"", **SHARDED},
            "tensors",
            "no adapter_model.safetensors.*PEFT",
        ),
    ],
)
def test_the_error_names_what_a_folder_lacks(contents, read, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        getattr(hub.find_model(folder_of(tmp_path, contents)), read)()


def test_a_file_that_leaves_a_bucket_leaves_its_copy(tmp_path):
    source = folder_of(tmp_path, SHARDED | {"model.safetensors": b"stale"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hub.files, "cache_folder", lambda _: hub.files.as_path(tmp_path / "cache"))
        patch.setattr(hub.files, "children", lambda _: list(hub.epath.Path(source).iterdir()))
        assert (
            hub._copy_from_bucket("bucket", ["model.safetensors"]) / "model.safetensors"
        ).exists()
        (tmp_path / "model.safetensors").unlink()
        assert not list(hub._copy_from_bucket("bucket", ["model.safetensors"]).iterdir())


@pytest.mark.parametrize(("own", "pooling"), [({}, "mean"), ({"model_type": "modernbert"}, None)])
def test_naming_an_adapters_labels_leaves_its_bases_pooling(own, pooling, tmp_path):
    base = folder_of(tmp_path / "base", {"config.json": b'{"classifier_pooling": "mean"}'})
    contents = {
        "adapter_config.json": json.dumps({"base_model_name_or_path": base}).encode(),
        "adapter_model.safetensors": save({}),
        "config.json": json.dumps(own | {"id2label": {"0": "yes"}}).encode(),
    }
    shape = hub.find_model(folder_of(tmp_path / "own", contents), weights=False).config()
    assert (shape["id2label"], shape.get("classifier_pooling")) == ({"0": "yes"}, pooling)
