"""Word vectors, from a Numberbatch, GloVe or word2vec text file or a hub model's input table."""

import json
import re
from collections.abc import Sequence

import numpy as np
from etils import epath
from tokenizers import Tokenizer

from dream_jax.data.words import plain_words
from dream_jax.errors import UserError
from dream_jax.knowledge import cache
from dream_jax.storage import files, hub

_INPUT_TABLE = re.compile(r"(.*\.)?(word_embeddings|wte|tokens_embed|embed_tokens|shared)\.weight")


def source_files(source: str) -> list[epath.Path]:
    """One text file, or a model's weights and its tokenizer."""
    path = files.as_path(source)
    is_file = path.suffix in (".txt", ".gz", ".vec") or (path.exists() and not path.is_dir())
    if is_file or source in cache.NAMED:
        return [cache.source_file(source, "vectors")]
    model = hub.find_model(source)
    return [*model.weight_files(), model.folder / "tokenizer.json"]


def load(source: str) -> cache.Resource:
    if len(paths := source_files(source)) == 1:
        return cache.cached("vectors", source, paths, lambda: _read_text(paths[0]))
    return cache.cached("embeddings", source, paths, lambda: _read_model(hub.find_model(source)))


def _read_text(path: epath.Path) -> cache.Arrays:
    """Keeps single English words. An entry in lower case wins over one with capitals."""
    table: dict[str, np.ndarray] = {}
    size = 0
    for number, line in enumerate(cache.lines(path), start=1):
        fields = line.split()
        if not fields or (not size and len(fields) == 2 and all(map(str.isdecimal, fields))):
            continue  # A blank line, or the header with the counts.
        size = size or len(fields) - 1
        name = fields[0].removeprefix("/c/en/")
        word = name.lower()
        if plain_words(word) != [word] or (word != name and word in table):
            continue
        try:
            vector = np.array(fields[1:], np.float32)
        except ValueError:
            if len(fields) > size + 1:  # GloVe has a few entries with spaces in them.
                continue
            vector = np.empty(0, np.float32)
        if not size or len(vector) != size or not (np.abs(vector) < 6e4).all():
            raise UserError(f"{path}, line {number}: expected a word and {size or 'its'} numbers.")
        table[word] = vector.astype(np.float16)
    if not table:
        raise UserError(f"{path} holds no vectors of English words.")
    return {"words": cache.pack_json(list(table)), "table": np.stack(list(table.values()))}


def _read_model(model: hub.ModelFiles) -> cache.Arrays:
    table = next((x for name, x in model.tensors() if _INPUT_TABLE.fullmatch(name)), None)
    if table is None:
        raise UserError(f"Cannot find the input embeddings among the tensors of {model.name}.")
    table = table.astype(np.float32)
    tokenizer = model.tokenizer()
    tokenizer.no_padding()
    pieces = (tokenizer.decode([n]).strip() for n in range(tokenizer.get_vocab_size()))
    words = dict.fromkeys(piece for piece in pieces if plain_words(piece) == [piece])
    return {
        "words": cache.pack_json(list(words)),
        "tokenizer": cache.pack_json(tokenizer.to_str()),
        # The rows share a large common part, which would make all words look alike.
        "table": (table - table.mean(0)).astype(np.float16),
    }


class Vectors:
    def __init__(self, resource: cache.Resource):
        arrays = resource.arrays
        self.words, self._table = cache.unpack_index(arrays["words"]), arrays["table"]
        self._tokenizer = None
        if "tokenizer" in arrays:
            self._tokenizer = Tokenizer.from_str(json.loads(arrays["tokenizer"].tobytes()))

    def __call__(self, words: Sequence[str]) -> np.ndarray:
        """One row per word, of zeros if it is unknown. A model's is the mean of its pieces'."""
        if self._tokenizer is None:
            rows = [[self.words[word]] if word in self.words else [] for word in words]
        else:
            spaced = [f" {word}" for word in words]
            encodings = self._tokenizer.encode_batch_fast(spaced, add_special_tokens=False)
            unknown_token = getattr(self._tokenizer.model, "unk_token", None)
            unknown = self._tokenizer.token_to_id(unknown_token or "")
            rows = [[n for n in each.ids if n != unknown] for each in encodings]
        result = np.zeros((len(words), self._table.shape[1]), np.float32)
        for vector, pieces in zip(result, rows, strict=True):
            if pieces:
                vector += self._table[pieces].sum(0, dtype=np.float32) / len(pieces)
        return result
