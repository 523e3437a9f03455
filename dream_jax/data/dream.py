"""DREAM as a TFDS dataset. This is the only module that imports TFDS."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from dream_jax.console import warn
from dream_jax.data.annotations import ANNOTATED_SPLITS, Annotations, file_names, read_annotations
from dream_jax.data.formats import json_files, rows
from dream_jax.data.formats.rows import Record
from dream_jax.data.reading import FIELDS, Reading
from dream_jax.data.records import to_questions
from dream_jax.storage import files
from dream_jax.storage.downloads import download

HOMEPAGE = "https://github.com/nlpdata/dream"
TERMS = f"DREAM (Sun et al. 2019, {HOMEPAGE}) may be used for non-commercial research only."

_URL = "https://raw.githubusercontent.com/nlpdata/dream/bb64644c209cb6497bb9e13244fbf220c900a740"
SHA256 = {
    "data/train.json": "90942ddea1b56231a0ad2097dc5f115ce1face1cfb86f029041e5bad38e68566",
    "data/dev.json": "9d5af2e580d809c73872a7dd43fe93d0b07c6f6086b04a9a9a1917603009d961",
    "data/test.json": "d96d7d0752f7eab1ea8f165a582430f35653c428d36633ab4d7f26fc14946c3a",
    "annotation/annotator1_dev.txt": (
        "b2d9b9786c136749de918986b7ef9468d68cdebb28e6b324906ce3da8381bd9b"
    ),
    "annotation/annotator1_test.txt": (
        "a69bfa6cf0a9b112aa67ca5c953ffef63c222785a43c1111867601dcf48533f6"
    ),
    "annotation/annotator2_dev.txt": (
        "3229facb4f0f155e14df7a1dc7dddbeb4bc73038ad0849f2cad101dfba477a6a"
    ),
    "annotation/annotator2_test.txt": (
        "9c82c177d8933975110fa4d1dd2d23a1a83b0ae575d3e7bb788cb7ae07568a76"
    ),
}


def _fetch(name: str) -> epath.Path:
    cure = (
        f"Offline, copy train.json, dev.json and test.json from {HOMEPAGE} into a folder, and "
        "pass --data=FOLDER."
    )
    base = os.environ.get("DREAM_JAX_DREAM_URL", _URL).rstrip("/")
    return download(f"{base}/{name}", SHA256[name], cure)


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
        text = files.read_text(paths[f"data/{split}.json"])
        found = list(rows.records(json_files.rows(text, f"{split}.json"), split, Reading()))
        names = file_names(split) if split in ANNOTATED_SPLITS else []
        types = read_annotations([paths[name] for name in names])
        for n, (row, question) in enumerate(zip(found, to_questions(found), strict=True)):
            example = {"dialogue_id": row.dialogue_id, "dialogue": row.dialogue}
            example |= {"question": row.question, "choice": row.choice, "answer": row.answer}
            key = row.dialogue_id, question.index
            yield n, example | {"types": [each.get(key, "") for each in types]}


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


def _rows(split: str) -> list[dict[str, Any]]:
    source = prepare().as_data_source(split=split)
    return [
        {name: np.char.decode(np.asarray(v, bytes), "utf-8").tolist() for name, v in row.items()}
        for row in source.__getitems__(range(len(source)))
    ]


def records(split: str) -> Iterator[Record]:
    for number, row in enumerate(_rows(split), start=1):
        yield Record(f"DREAM's {split} split, question {number}", *(row[name] for name in FIELDS))


def annotations(split: str) -> Annotations:
    keys = [(question.dialogue.id, question.index) for question in to_questions(records(split))]
    annotators = zip(*(row["types"] for row in _rows(split)), strict=True)
    return [{k: kind for k, kind in zip(keys, kinds, strict=True) if kind} for kinds in annotators]
