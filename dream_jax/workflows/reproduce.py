"""Runs systems, seeds and ablations, selects on dev, and sets the results beside the paper's."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etils import epath

from dream_jax import systems
from dream_jax.config import config_names, load_config
from dream_jax.console import say
from dream_jax.data.types import data_hash
from dream_jax.errors import UserError, unknown_name
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.paper import TABLE_8, TABLE_9
from dream_jax.evaluation.predictions import Predictions
from dream_jax.evaluation.text_tables import markdown_table
from dream_jax.storage import files
from dream_jax.storage.runs import find_checkpoint
from dream_jax.workflows.score import Split, score
from dream_jax.workflows.train import train

QUICK = ("random", "wm", "sw", "dsw", "dswpp", "gbdtpp")
NEURAL = ("sar", "gar", "comatch", "ftlm", "ftlmpp")
_UNSEEDED = ("random", "wm", "sw", "dsw", "dswpp")  # Choosing among guesses would flatter chance.


@dataclass(frozen=True)
class Result:
    dev: list[Predictions]  # One for each seed.
    test: Predictions | None = None  # Of the seed that is best on dev.

    @property
    def ranking(self) -> list[int]:
        return sorted(range(len(self.dev)), key=lambda seed: -self.dev[seed].metrics["accuracy"])


class Reproduction:
    """Every step leaves its result in the folder, and is skipped when that is already there."""

    def __init__(
        self, data: str, workdir: files.PathLike, seeds: int, overrides: Mapping[str, Any]
    ):
        self.data, self.folder = data, files.as_path(workdir)
        self.seeds, self.overrides = seeds, overrides
        self.splits = {name: Split.load(data, name) for name in ("dev", "test")}
        if self.splits["dev"].name is None:
            raise UserError("This needs train, dev and test splits. Give a folder as --data.")
        self.results: dict[str, Result] = {}

    def run(self, names: Sequence[str], ablations: bool) -> str:
        """Returns the tables, which tables.md also holds as they fill."""
        for name in set(names) - set(TABLE_8).intersection(config_names()):
            raise unknown_name("system", name, QUICK + NEURAL)
        for name in names:
            result = self._train(name, name, {})
            self._keep(name, Result(result.dev, self._score(name, result.ranking[0], "test")))
        if "ftlmpp" in names and self.seeds >= 3:
            members = [("ftlmpp", seed) for seed in self.results["ftlmpp"].ranking[:3]]
            self._vote("3-ftlmpp", members)
            if "gbdtpp" in names:
                self._vote(
                    "gbdtpp-3-ftlmpp", [("gbdtpp", self.results["gbdtpp"].ranking[0]), *members]
                )
        for system, without, overrides, _ in TABLE_9 if ablations else []:
            if system in names:
                key = _ablation_key(system, without)
                same_as_ftlm = without == "speaker embedding" and self.results.get("ftlm")
                self._keep(key, same_as_ftlm or self._train(key, system, overrides))
        return self.tables()

    def _keep(self, key: str, result: Result) -> None:
        self.results[key] = result
        files.write_text(self.folder / "tables.md", self.tables())

    def _run_folder(self, key: str, seed: int) -> epath.Path:
        return self.folder / key / f"seed{seed}"

    def _train(self, key: str, system: str, overrides: Mapping[str, Any]) -> Result:
        dev = []
        for seed in range(1 if system in _UNSEEDED else self.seeds):
            say(f"{key}, seed {seed}")
            settings = {**self.overrides, **overrides, "name": key, "train.seed": seed}
            if not train(load_config(system, settings), self.data, self._run_folder(key, seed)):
                raise KeyboardInterrupt
            dev.append(self._score(key, seed, "dev"))
        return Result(dev)

    def _score(self, key: str, seed: int, split: str) -> Predictions:
        run = self._run_folder(key, seed)
        if (run / split / "metrics.json").exists():
            saved = Predictions.read(run / split)
            current = data_hash(self.splits[split].questions), find_checkpoint(run).step
            if (saved.metrics["data_hash"], saved.metrics["step"]) == current:
                return saved
        predictions = score(systems.load(run), self.splits[split])
        predictions.write(run / split)
        return predictions

    def _vote(self, key: str, members: Sequence[tuple[str, int]]) -> None:
        voted = {}
        for split in self.splits:
            voted[split] = ensemble([self._score(*member, split) for member in members], "vote")
            voted[split].write(self.folder / key / split)
        self._keep(key, Result([voted["dev"]], voted["test"]))

    def tables(self) -> str:
        ours = ["Dev, each seed", "Dev, mean", "Dev, selected"]
        main = [["System", *ours, "Test, selected", "Paper, dev", "Paper, test"]]
        for key, (title, dev, test) in TABLE_8.items():
            result = self.results.get(key)
            tested = _with_interval(result.test) if result and result.test else ""
            main.append([title, *_dev_cells(result), tested, str(dev), str(test)])
        ablated = [["System", *ours, "Paper, dev"]]
        for system, without, _, published in TABLE_9:
            cells = _dev_cells(self.results.get(_ablation_key(system, without)))
            ablated.append(
                [f"{TABLE_8[system].title} without {without}", *cells, str(published or "")]
            )
        notes = []
        for key, result in self.results.items():
            metrics = result.dev[0].metrics
            if key in TABLE_8 and (metrics.get("resources") or metrics.get("left_out")):
                used = [
                    r["source"] if isinstance(r, dict) else r for r in metrics["resources"].values()
                ]
                left_out = ", ".join(metrics.get("left_out", [])) or "nothing"
                notes.append(
                    f"- {TABLE_8[key].title} used {', '.join(used)}; left out: {left_out}.\n"
                )
        return (
            f"## Table 8: accuracy (%) on {self.data}\n\n{markdown_table(main)}\n\n"
            f"## Table 9: ablations\n\n{markdown_table(ablated)}\n\n{''.join(notes)}"
        )


def _ablation_key(system: str, without: str) -> str:
    return f"{system}-without-{without.lower().replace(' ', '-')}"


def _with_interval(predictions: Predictions) -> str:
    metrics = predictions.metrics
    low, high = (100 * each for each in metrics["interval"])
    return "{:.1f} ({correct}/{labelled}; {:.1f} to {:.1f})".format(
        100 * metrics["accuracy"], low, high, **metrics
    )


def _dev_cells(result: Result | None) -> list[str]:
    if result is None:
        return ["not run", "", ""]
    each = [100 * predictions.metrics["accuracy"] for predictions in result.dev]
    selected = _with_interval(result.dev[result.ranking[0]])
    return [", ".join(f"{x:.1f}" for x in each), f"{statistics.mean(each):.1f}", selected]
