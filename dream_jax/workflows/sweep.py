"""Trains a grid of settings with several seeds each, and chooses on dev."""

import csv
import dataclasses
import hashlib
import itertools
import json
import math
import urllib.parse
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from dream_jax.config import Config, check_effect, flatten
from dream_jax.configs import overridden
from dream_jax.data.sources import data_name
from dream_jax.errors import UserError
from dream_jax.evaluation.comparison import Comparison, compare
from dream_jax.evaluation.tables import Cell, Table
from dream_jax.storage import files, outputs
from dream_jax.training.distributed import by_leader, say
from dream_jax.workflows.trials import Worker, why_diverged

FORMAT_VERSION = 1
MAX_RUNS = 10_000
_MAX_FOLDER_NAME = 150
_FILES = "sweep.md", "sweep.tex", "sweep.csv", "sweep.json"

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
    if files.is_remote(folder):  # TensorStore would decode an escape in a bucket's path.
        settings = {name.replace("%", "~"): values for name, values in settings.items()}
    numbers = range(config.train.seed, config.train.seed + seeds)
    # A setting's seeds share a name, under which the report shows them as one system.
    system, trials = config.name or config.base or config.system, {}
    chosen = {key: config[key] for key in given}  # A backbone in the grid must not overrule these.
    for name, values in settings.items():
        own = values | {"name": " ".join([system, *_pairs(dict(sorted(values.items())))])}
        seeded = (overridden(flatten(config), chosen | own | {"train.seed": n}) for n in numbers)
        trials[name] = [(each, folder / name / f"seed{each.train.seed}") for each in seeded]
    if twice := grid.keys() & given:
        raise UserError(f"config.{min(twice)} is in the grid, so leave out its own flag.")
    if "train.epochs" in grid and "train.max_steps" in given and config.train.max_steps:
        raise UserError("The grid's epochs would overrule config.train.max_steps. Leave one out.")
    check_effect([*grid, *given], [flatten(each[0][0]) for each in trials.values()], training)
    worker, every = Worker(data, training, test), list(itertools.chain(*trials.values()))
    worker.check(every)
    by_leader(lambda: outputs.reserve(folder, "sweep", _FILES))

    scored = iter(worker.run(every))
    titles = {name: ", ".join(_pairs(values)) or "base" for name, values in settings.items()}
    dev = compare({title: list(itertools.islice(scored, seeds)) for title in titles.values()})
    winner = next((name for name, title in titles.items() if title == dev.best), None)
    tested = None
    if winner and test:
        tested = compare({titles[winner]: worker.run(trials[winner], "test")})
    ever_tested = {path.parts[-4] for path in files.matching(folder, "*/seed*/test/metrics.json")}

    def figures(found: Comparison, name: str) -> dict[str, Any]:
        reasons = [why_diverged(path) for _, path in trials[name]]
        return dataclasses.asdict(found.standings[titles[name]]) | {"diverged": reasons}

    result = {
        "sweep_format_version": FORMAT_VERSION,
        "name": system,
        "data": data_name(data),
        "seeds": list(numbers),
        "winner": winner,
        "settings": [
            {
                "folder": name,
                "values": values,
                "dev": figures(dev, name),
                "from_winner": gap._asdict() if (gap := dev.gap(titles[name])) else None,
            }
            for name, values in settings.items()
        ],
        "test": figures(tested, winner) if winner and tested and tested.best else None,
        "tested_before": sorted(ever_tested - {winner if tested else None}),
    }
    page, table = _shown(result, dev, tested if result["test"] else None)
    record = json.dumps(result, indent=2, ensure_ascii=False) + "\n"
    contents = {"sweep.md": page, **table.files("sweep"), "sweep.json": record}
    by_leader(lambda: outputs.write(folder, "sweep", contents))
    say(f"\n{page}")
    return result


def _shown(result: dict[str, Any], dev: Comparison, test: Comparison | None) -> tuple[str, Table]:
    """The page, and the table for a paper."""
    table = dev.table("Setting")
    page = [f"# Sweep of {result['name']} on {result['data']}", "## Dev", table.markdown()]
    verdict = f"The winner is {dev.best}." if dev.best else "A seed of each diverged, so none wins."
    page += table.note, verdict
    rows = {title: {"Setting": title} | _for_paper("Dev", dev, title) for title in dev.standings}
    if test and test.best:
        page += ["## Test", test.table("Setting").markdown()]
        rows = {title: row | _for_paper("Test", test, title) for title, row in rows.items()}
    else:
        page.append("This sweep has no test accuracy. --test scores the winner on test.")
    if earlier := result["tested_before"]:
        page.append(f"Test has been scored in this folder before, for {', '.join(earlier)}.")
    return "\n\n".join(page) + "\n", Table.of(list(rows.values()), table.note)


def _for_paper(split: str, found: Comparison, title: str) -> dict[str, Cell]:
    cells = found.cells(title) if title in found.standings else {}
    columns = {split: "Accuracy (%)", f"{split}, trained on": "Trained on"}
    return {column: cells.get(name, "") for column, name in columns.items()}


def _settings(config: Config, grid: Grid, seeds: int) -> dict[str, dict[str, Any]]:
    """Each combination of checked values, by its folder's name."""
    if "train.seed" in grid:
        raise UserError("Every setting gets the same seeds. Use --seeds=N, not a grid over them.")
    if fixed := grid.keys() & {"name", "base", "plugins"}:
        raise UserError(f"A grid cannot vary config.{min(fixed)}. Run a sweep for each value.")
    if (count := seeds * math.prod(map(len, grid.values()))) > MAX_RUNS:
        raise UserError(f"That is {count:,} runs, and the limit is {MAX_RUNS:,}. Split the grid.")
    base = flatten(config)
    axes = [[overridden(base, {key: value})[key] for value in grid[key]] for key in grid]
    combinations = (dict(zip(grid, values, strict=True)) for values in itertools.product(*axes))
    return {_folder_name(values): values for values in combinations}


def _folder_name(values: Mapping[str, Any]) -> str:
    """The same whatever the order of the flags, and with no comma, since lists of paths use it."""
    pairs = _pairs(dict(sorted(values.items())))
    name = "+".join(urllib.parse.quote(pair, safe="=") for pair in pairs) or "base"
    if len(name) > _MAX_FOLDER_NAME:
        return f"{name[:_MAX_FOLDER_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return name


def _pairs(values: Mapping[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in values.items()]
