"""Which runs a report compares, and what they and their systems are called."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from etils import epath

from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.report.seeds import seed_groups
from dream_jax.storage import files

MAX_SYSTEMS = 100  # Every pair is tested and shown.
_DEPTH = 4  # A sweep keeps its predictions three folders down.


@dataclass(frozen=True)
class Lineup:
    runs: dict[str, Predictions]
    folders: dict[str, epath.Path]  # By run.
    systems: dict[str, list[str]]  # The names of each system's runs: one, or one for each seed.

    @classmethod
    def read(cls, given: Sequence[files.PathLike], split: str, data_hash: str) -> "Lineup":
        paths = list(dict.fromkeys(p for each in given for p in _folders(each, split, data_hash)))
        runs = list(map(Predictions.read, paths))
        for path, run in zip(paths, runs, strict=True):
            if run.metrics["data_hash"] != data_hash:
                keys = filter(run.metrics.get, ("data", "split"))
                flags = " ".join(f"--{key}={run.metrics[key]}" for key in keys)
                raise UserError(
                    f"{path} was scored on other questions: {flags}. Give the same "
                    "here, or evaluate it again."
                )
        groups = list(itertools.islice(seed_groups(runs, paths), MAX_SYSTEMS + 1))
        if len(groups) > MAX_SYSTEMS:
            raise UserError(
                f"A report holds up to {MAX_SYSTEMS} systems, and these are more. "
                "Name fewer folders in --predictions."
            )
        titles = zip((run.name + _suffix(run) for run in runs), paths, strict=True)
        names = _distinct([(title, path.parts, str(path)) for title, path in titles])
        described = []
        for group in groups:
            parts = [paths[n].parts for n in group]
            common = [part for part in parts[0] if all(part in each for each in parts)]
            name = _shared_name([runs[n].name for n in group]) + _suffix(runs[group[0]])
            described.append((name, common, names[group[0]]))
        members = ([names[n] for n in group] for group in groups)
        return cls(
            dict(zip(names, runs, strict=True)),
            dict(zip(names, paths, strict=True)),
            dict(zip(_distinct(described), members, strict=True)),
        )


def _folders(given: files.PathLike, split: str, data_hash: str) -> list[epath.Path]:
    """A predictions folder, or those in it: named after the split, or else on these questions."""
    folder = files.as_path(given)
    if (folder / "metrics.json").exists() or not folder.is_dir():
        return [folder]
    found = [p for n in range(1, _DEPTH + 1) for p in folder.glob(f"{'*/' * n}metrics.json")]
    chosen = [path for path in found if path.parent.name == split] or [
        path for path in found if files.read_json(path).get("data_hash") == data_hash
    ]
    return sorted((path.parent for path in chosen or found), key=lambda p: p.parts) or [folder]


def _suffix(run: Predictions) -> str:
    """What the config's name would hide. As part of the name, it is in every table and plot."""
    entries = run.metrics["config"].get("plugins", "").split(",")
    stems = (entry.rpartition("@")[0].removesuffix(".py") for entry in entries)
    plugins = "".join(f" + {stem}" for stem in stems if stem and stem not in run.name.split())
    return plugins + (" [unfinished]" if run.metrics.get("unfinished") else "")


def _shared_name(names: Sequence[str]) -> str:
    """The words that all begin with: `cpu` for `cpu-seed0` and `cpu-seed1`."""
    words = zip(*(re.split(r"(?=[\W_])", name) for name in names), strict=False)
    shared = itertools.takewhile(lambda each: len(set(each)) == 1, words)
    return "".join(each[0] for each in shared) or names[0]


def _distinct(entries: Sequence[tuple[str, Sequence[str], str]]) -> list[str]:
    """From a name, its path's parts and a last resort. Namesakes gain the parts that differ."""
    named = []
    for name, parts, _ in entries:
        namesakes = [set(others) for other, others, _ in entries if other == name]
        own = "/".join(part for part in parts if not all(part in each for each in namesakes))
        named.append(f"{name} ({own})" if own and own != name else name)
    pairs = zip(named, entries, strict=True)
    return [name if named.count(name) == 1 else last_resort for name, (*_, last_resort) in pairs]
