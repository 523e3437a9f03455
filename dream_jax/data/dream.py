"""DREAM as a TFDS dataset. This is the only module that imports TFDS."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from dream_jax.console import warn
from dream_jax.data.cells import Row
from dream_jax.data.folders import annotation_names, read_annotation
from dream_jax.storage import files

HOMEPAGE = "https://github.com/nlpdata/dream"
TERMS = f"DREAM (Sun et al. 2019, {HOMEPAGE}) may be used for non-commercial research only."

_URL = "https://raw.githubusercontent.com/nlpdata/dream/bb64644c209cb6497bb9e13244fbf220c900a740"
SHA256 = {
    "train.json": "90942ddea1b56231a0ad2097dc5f115ce1face1cfb86f029041e5bad38e68566",
    "dev.json": "9d5af2e580d809c73872a7dd43fe93d0b07c6f6086b04a9a9a1917603009d961",
    "test.json": "d96d7d0752f7eab1ea8f165a582430f35653c428d36633ab4d7f26fc14946c3a",
    "annotator1_dev.txt": "b2d9b9786c136749de918986b7ef9468d68cdebb28e6b324906ce3da8381bd9b",
    "annotator1_test.txt": "a69bfa6cf0a9b112aa67ca5c953ffef63c222785a43c1111867601dcf48533f6",
    "annotator2_dev.txt": "3229facb4f0f155e14df7a1dc7dddbeb4bc73038ad0849f2cad101dfba477a6a",
    "annotator2_test.txt": "9c82c177d8933975110fa4d1dd2d23a1a83b0ae575d3e7bb788cb7ae07568a76",
}


def _fetch(name: str) -> epath.Path:
    cure = (
        f"Offline, copy train.json, dev.json and test.json from {HOMEPAGE} into a folder, and "
        "pass --data=FOLDER."
    )
    base = os.environ.get("DREAM_JAX_DREAM_URL", _URL).rstrip("/")
    folder = "data" if name.endswith(".json") else "annotation"
    return files.download(f"{base}/{folder}/{name}", SHA256[name], cure)


class Dream(tfds.core.GeneratorBasedBuilder):
    """One row per question, in the order of the original files."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self) -> tfds.core.DatasetInfo:
        texts = tfds.features.Sequence(tfds.features.Text())
        features = {"dialogue_id": np.str_, "dialogue": texts, "question": np.str_}
        features |= {"choice": texts, "answer": np.str_, "types": texts}
        return tfds.core.DatasetInfo(
            builder=self,
            description="Multiple-choice questions on dialogues from English examinations.",
            features=tfds.features.FeaturesDict(features),
            homepage=HOMEPAGE,
            license=TERMS,
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        paths = {name: _fetch(name) for name in SHA256}
        return {split: self._generate_examples(paths, split) for split in ("train", "dev", "test")}

    def _generate_examples(self, paths: dict[str, Any], split: str) -> Iterator[tuple[int, Any]]:
        types = [read_annotation(paths[name]) for name in annotation_names(split) if name in paths]
        examples = (
            {"dialogue_id": name, "dialogue": turns, **question}
            | {"types": [each.get((name, index), "") for each in types]}
            for turns, questions, name in files.read_json(paths[f"{split}.json"])
            for index, question in enumerate(questions)
        )
        return enumerate(examples)


def _builder() -> Dream:
    return Dream(file_format="array_record", data_dir=os.environ.get("TFDS_DATA_DIR"))


def prepare() -> Dream:
    """Downloads DREAM into TFDS's data folder, unless it is there already."""
    if (builder := _builder()).is_prepared():
        return builder
    warn(TERMS)
    try:
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    except OSError:
        if not _builder().is_prepared():  # Else another process built it meanwhile, and won.
            raise
    return _builder()


def rows(split: str) -> Iterator[Row]:
    """`types` holds each annotator's letters for the question, which may be none."""
    source = prepare().as_data_source(split=split)
    for number, stored in enumerate(source.__getitems__(range(len(source))), start=1):
        row = {k: np.char.decode(np.asarray(v, bytes), "utf-8").tolist() for k, v in stored.items()}
        yield f"DREAM's {split} split, question {number}", row
