"""The real files, and the TFDS builder against a loopback server."""

import hashlib
import shutil

import pytest

from dream_jax import UserError, load_questions
from dream_jax.data import dream, folders, sources
from dream_jax.data.types import data_hash
from dream_jax.evaluation import paper
from dream_jax.workflows import stats as data_statistics
from tests import helpers


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves the sample under DREAM's file names, with checksums to match."""
    served = tmp_path / "served"
    shutil.copytree(sources.data_path("sample"), served / "data")
    (served / "annotation").mkdir()
    for split in ("dev", "test"):
        for name in folders.annotation_names(split):
            text = f"dialogueID\tquestionIndex\ttype\r\n{split}-1\t2\tlc\r\n"
            (served / "annotation" / name).write_text(text)
    hashes = {
        each.name: hashlib.sha256(each.read_bytes()).hexdigest() for each in served.glob("*/*")
    }
    monkeypatch.setattr(dream, "SHA256", hashes)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("DREAM_JAX_CACHE", str(tmp_path / "cache"))
    with helpers.serving(served) as url:
        monkeypatch.setenv("DREAM_JAX_DREAM_URL", url)
        yield served


def test_the_builder_keeps_order_shows_the_terms_and_downloads_once(mirror, capsys):
    assert data_hash(load_questions("dream", "train")) == data_hash(
        load_questions("sample", "train")
    )
    assert "non-commercial" in capsys.readouterr().err
    shutil.rmtree(mirror)
    assert sources.load_annotations("dream", "dev") == [{("dev-1", 1): "cl"}] * 2
    assert sources.load_annotations("dream", "train") == []


def test_a_changed_download_is_refused_and_not_kept(mirror):
    original = (mirror / "data/dev.json").read_bytes()
    (mirror / "data/dev.json").write_bytes(original + b" ")
    with pytest.raises(UserError, match="does not match its checksum"):
        load_questions("dream")
    (mirror / "data/dev.json").write_bytes(original)
    assert len(load_questions("dream")) == 20


def test_a_build_that_loses_to_another_process_uses_the_winners(mirror, monkeypatch):
    build = dream.Dream.download_and_prepare

    def lose(self, **settings):
        build(dream._builder(), **settings)
        raise OSError("Directory not empty")

    monkeypatch.setattr(dream.Dream, "download_and_prepare", lose)
    assert len(load_questions("dream")) == 20


def test_offline_it_says_how_to_use_a_local_copy(mirror, monkeypatch):
    monkeypatch.setenv("DREAM_JAX_DREAM_URL", "http://127.0.0.1:1")
    with pytest.raises(UserError, match="--data=FOLDER"):
        load_questions("dream")


def test_tfds_does_not_look_in_its_bucket():
    from tensorflow_datasets.core.utils import gcs_utils

    assert gcs_utils._is_gcs_disabled


def test_the_pinned_checksums_are_those_of_the_real_files(real_data):
    for name, expected in dream.SHA256.items():
        content = next((real_data / "dream").rglob(name)).read_bytes()
        assert hashlib.sha256(content).hexdigest() == expected


def test_statistics_match_the_papers(real_data):
    described = data_statistics.describe(real_data / "dream")
    assert described["is_dream"] and described["overall"]["Turns"] == 30_183
    for split, published in paper.BY_SPLIT.items():
        for name, value in published.items():
            if "distractor" not in name:  # The paper does not name its fuzzy ratio.
                tolerance = 0.3 if "%" in name else 0.005
                assert described["splits"][split][name] == pytest.approx(value, abs=tolerance), name


def test_a_name_wins_over_a_pronoun_in_dream_too(real_data):
    asked = load_questions(real_data / "dream", "dev")
    (question,) = (each for each in asked if str(each) == "dialogue 1-90, question 2")
    assert question.target == "Mr. Taylor"
