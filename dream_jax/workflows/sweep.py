"""Trains a grid of settings with several seeds each, and chooses on dev."""

import csv
import hashlib
import itertools
import math
import urllib.parse
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from dream_jax import effects
from dream_jax.config import Config, flatten, overridden
from dream_jax.errors import UserError
from dream_jax.evaluation import sweep_table
from dream_jax.evaluation.predictions import Predictions
from dream_jax.evaluation.text_tables import table_files
from dream_jax.storage import files, outputs, runs, unedited
from dream_jax.workflows.trials import Diverged, Trial, Worker

FORMAT_VERSION = 1
MAX_RUNS = 10_000
_MAX_FOLDER_NAME = 150

Grid = Mapping[str, Sequence[Any]]


def parse_grid(axes: Sequence[str]) -> Grid:
    """Each axis is `KEY=V1,V2`. As in a CSV file, a value with a comma goes in double quotes."""
    grid = {}
    for axis in axes:
        key, _, values = axis.removeprefix("config.").partition("=")
        if not values or not values.isprintable():
            raise UserError(f"Write --grid=KEY=VALUE,VALUE, not --grid={axis}.")
        if key in grid:
            raise UserError(f"--grid names {key} twice. Give all its values at once, with commas.")
        grid[key] = next(csv.reader([values], skipinitialspace=True))
    return grid


def sweep(
    config: Config,
    grid: Grid,
    seeds: int,
    data: files.PathLike,
    workdir: files.PathLike,
    training: bool = True,
    test: bool = False,
    given: Collection[str] = (),
) -> dict[str, Any]:
    """Returns what sweep.json holds. `given` are the keys that the user set beside the grid."""
    folder, settings = files.as_path(workdir), _settings(config, grid, seeds)
    numbers = range(config.train.seed, config.train.seed + seeds)
    trials = {
        name: [
            Trial(_config(config, values, seed, data), runs.Run(folder / name / f"seed{seed}"))
            for seed in numbers
        ]
        for name, values in settings.items()
    }
    if twice := grid.keys() & given:
        raise UserError(f"config.{min(twice)} is in the grid, so leave out its own flag.")
    if "train.epochs" in grid and "train.max_steps" in given and config.train.max_steps:
        raise UserError("The grid's epochs would overrule config.train.max_steps. Leave one out.")
    effects.check_effect([*grid, *given], [flatten(x[0].config) for x in trials.values()], training)
    worker, every = Worker(data, training, test), [x for group in trials.values() for x in group]
    outputs.check_ours(folder / "sweep.json", "sweep")
    outputs.check_ours(folder / "sweep.md", "sweep page")
    for name in ("sweep.tex", "sweep.csv"):
        unedited.check(folder / name)
    worker.check(every)
    outputs.claim_folder(folder)

    outcomes = iter(worker.dev(every))
    dev = {name: list(itertools.islice(outcomes, seeds)) for name in trials}
    # The mean of the seeds that survived would flatter a setting, so it needs them all.
    whole = {name: _scored(each) for name, each in dev.items() if len(_scored(each)) == seeds}
    winner = max(whole, key=lambda n: sum(p.metrics["correct"] for p in whole[n]), default=None)
    tested = worker.test(trials[winner]) if winner and test else []
    gaps = sweep_table.gaps(whole, winner) if winner else {}
    ever_tested = {path.parts[-4] for path in folder.glob("*/seed*/test/metrics.json")}
    result = {
        "sweep_format_version": FORMAT_VERSION,
        "name": config.name or config.system,
        "data": worker.splits["dev"].data,
        "seeds": list(numbers),
        "winner": winner,
        "settings": [
            {
                "folder": name,
                "values": values,
                "dev": _figures(dev[name]),
                "from_winner": gaps.get(name),
            }
            for name, values in settings.items()
        ],
        "test": _figures(tested) if tested and tested[0].metrics["labelled"] else None,
        "tested_before": sorted(ever_tested - {winner if tested else None}),
    }
    files.write_json(folder / "sweep.json", result)
    files.write_text(folder / "sweep.md", sweep_table.render(result))
    for name, table in table_files("sweep", sweep_table.summary(result), sweep_table.NOTE).items():
        unedited.write(folder / name, table)
    return result


def _settings(config: Config, grid: Grid, seeds: int) -> dict[str, dict[str, Any]]:
    """Each combination of checked values, by its folder's name."""
    if "train.seed" in grid:
        raise UserError("Every setting gets the same seeds. Use --seeds=N, not a grid over them.")
    if fixed := grid.keys() & {"name", "plugins"}:
        raise UserError(f"A grid cannot vary config.{min(fixed)}. Run a sweep for each value.")
    if (count := seeds * math.prod(map(len, grid.values()))) > MAX_RUNS:
        raise UserError(f"That is {count:,} runs, and the limit is {MAX_RUNS:,}. Split the grid.")
    base = flatten(config)
    axes = [[overridden(base, {key: value})[key] for value in grid[key]] for key in grid]
    combinations = (dict(zip(grid, values, strict=True)) for values in itertools.product(*axes))
    return {_folder_name(values): values for values in combinations}


def _folder_name(values: Mapping[str, Any]) -> str:
    """The same whatever the order of the flags, and with no comma, since lists of paths use it."""
    pairs = (f"{key}={value}" for key, value in sorted(values.items()))
    name = "+".join(urllib.parse.quote(pair, safe="=") for pair in pairs) or "base"
    if len(name) > _MAX_FOLDER_NAME:
        return f"{name[:_MAX_FOLDER_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return name


def _config(base: Config, values: Mapping[str, Any], seed: int, data: files.PathLike) -> Config:
    """A setting's seeds share a name, under which the report shows them as one system."""
    name = " ".join([base.name or base.system, *(f"{k}={v}" for k, v in sorted(values.items()))])
    config = overridden(flatten(base), {**values, "name": name, "train.seed": seed})
    if config.model.shots and not config.model.shots_from:
        config.model.shots_from = str(data)
    return config


def _scored(outcomes: Sequence[Predictions | Diverged]) -> list[Predictions]:
    return [each for each in outcomes if isinstance(each, Predictions)]


def _figures(outcomes: Sequence[Predictions | Diverged]) -> dict[str, Any]:
    """The lists have one entry for each seed."""
    scored = _scored(outcomes)
    accuracies, whole = [each.metrics["accuracy"] for each in scored], len(scored) == len(outcomes)
    return {
        "accuracies": [
            None if isinstance(x, Diverged) else x.metrics["accuracy"] for x in outcomes
        ],
        "diverged": [x.reason if isinstance(x, Diverged) else None for x in outcomes],
        "steps": [None if isinstance(x, Diverged) else x.metrics.get("step") for x in outcomes],
        "questions": scored[0].metrics["labelled"] if scored else None,
        "mean": float(np.mean(accuracies)) if whole else None,
        "deviation": float(np.std(accuracies, ddof=1)) if whole and len(scored) > 1 else None,
    }
