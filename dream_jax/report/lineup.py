"""Which runs a report compares, what they are called, and which are seeds of one system."""

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from etils import epath

from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage import files

MAX_SYSTEMS = 100  # Every pair is tested and shown.
_DEPTH = 4  # A sweep keeps its predictions three folders down.


@dataclass(frozen=True)
class Lineup:
    runs: dict[str, Predictions]
    folders: dict[str, epath.Path]  # By run.
    systems: dict[str, list[str]]  # The names of each system's runs: one, or one for each seed.

    @classmethod
    def read(cls, given: Sequence[files.PathLike], split: str) -> "Lineup":
        paths = list(dict.fromkeys(path for each in given for path in _folders(each, split)))
        runs = list(map(_read, paths))
        titles = zip((run.name + _plugins(run) for run in runs), paths, strict=True)
        names = _distinct([(title, path.parts, str(path)) for title, path in titles])
        groups = _seed_groups(runs)
        if len(groups) > MAX_SYSTEMS:
            raise UserError(
                f"That is {len(groups):,} systems, and a report holds up to {MAX_SYSTEMS}. "
                "Name fewer folders in --predictions."
            )
        described = []
        for group in groups:
            parts = [paths[n].parts for n in group]
            common = [part for part in parts[0] if all(part in each for each in parts)]
            name = _shared_name([runs[n].name for n in group]) + _plugins(runs[group[0]])
            described.append((name, common, names[group[0]]))
        members = ([names[n] for n in group] for group in groups)
        return cls(
            dict(zip(names, runs, strict=True)),
            dict(zip(names, paths, strict=True)),
            dict(zip(_distinct(described), members, strict=True)),
        )


def _folders(given: files.PathLike, split: str) -> list[epath.Path]:
    """A predictions folder, or those inside it: a sweep's for the split, or one for each step."""
    folder = files.as_path(given)
    if (folder / "metrics.json").exists() or not folder.is_dir():
        return [folder]
    patterns = (f"{'*/' * depth}{split}/metrics.json" for depth in range(_DEPTH))
    found = [path for pattern in patterns for path in folder.glob(pattern)]
    found = found or list(folder.glob("*/metrics.json"))
    return sorted((path.parent for path in found), key=lambda path: path.parts) or [folder]


def _read(folder: epath.Path) -> Predictions:
    run = Predictions.read(folder)
    if run.metrics["config"] == {"system": "ensemble", "mode": "mean"}:
        run.metrics.setdefault("logits", True)  # Its scores are the logs of probabilities.
    return run


def _seed_groups(runs: Sequence[Predictions]) -> list[list[int]]:
    """The places of the runs whose configs differ only in their seed and name."""
    recipes = []
    for n, run in enumerate(runs):
        config = run.metrics["config"] | {"name": ""}
        seed = config.pop("train.seed", None)
        alone = seed is None or "average_of" in run.metrics  # That has its first member's config.
        recipes.append((str(n) if alone else json.dumps(config, sort_keys=True), seed))
    # Where one seed comes twice, these are several steps of each run, and a step is a system.
    stepped = {recipe for (recipe, _), count in Counter(recipes).items() if count > 1}
    groups, seen = defaultdict(list), set()
    for n, (recipe, seed) in enumerate(recipes):
        key = recipe, runs[n].metrics.get("step") if recipe in stepped else None
        groups[n if (key, seed) in seen else key].append(n)
        seen.add((key, seed))
    return list(groups.values())


def _plugins(run: Predictions) -> str:
    """A run with a plug-in has its config's name, which alone would hide what is new in it."""
    entries = run.metrics["config"].get("plugins", "").split(",")
    stems = (entry.rpartition("@")[0].removesuffix(".py") for entry in entries)
    return "".join(f" + {stem}" for stem in stems if stem and stem not in run.name.split())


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
