"""Runs systems, seeds and ablations, selects on dev, and sets the results beside the paper's."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dream_jax import plugins as plugin_files
from dream_jax.config import config_names, load_config
from dream_jax.errors import UserError, unknown_name
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.paper import TABLE_8, TABLE_9
from dream_jax.evaluation.predictions import Predictions
from dream_jax.evaluation.text_tables import markdown_table
from dream_jax.storage import files, outputs, runs
from dream_jax.workflows.trials import Diverged, Trial, Worker

QUICK = ("random", "wm", "sw", "dsw", "dswpp", "gbdtpp")
NEURAL = ("sar", "gar", "comatch", "ftlm", "ftlmpp")
_UNSEEDED = ("random", "wm", "sw", "dsw", "dswpp")  # Choosing among guesses would flatter chance.


@dataclass(frozen=True)
class Result:
    dev: Sequence[Predictions | Diverged]  # One for each seed.
    trials: Sequence[Trial] = ()
    test: Predictions | None = None  # Of the seed that is best on dev.

    @property
    def ranked(self) -> dict[int, Predictions]:
        """The seeds that did not diverge, with the best on dev first."""
        scored = [(n, each) for n, each in enumerate(self.dev) if isinstance(each, Predictions)]
        return dict(sorted(scored, key=lambda pair: -pair[1].metrics["accuracy"]))

    def best(self, count: int) -> list[Trial]:
        return [self.trials[seed] for seed in self.ranked][:count]


class Reproduction:
    """A sweep over seeds for each row of the paper's tables, which reports a row's best seed."""

    def __init__(
        self,
        data: str,
        workdir: files.PathLike,
        seeds: int,
        overrides: Mapping[str, Any],
        plugins: plugin_files.Files = (),
    ):
        self.data, self.folder, self.worker = data, files.as_path(workdir), Worker(data)
        self.seeds, self.overrides, self.plugins = seeds, overrides, plugins
        if "test" not in self.worker.splits:
            raise UserError("This needs train, dev and test splits. Give a folder as --data.")
        self.results: dict[str, Result] = {}

    def run(self, names: Sequence[str], ablations: bool) -> str:
        """Returns the tables, which tables.md also holds as they fill."""
        for name in set(names) - set(TABLE_8).intersection(config_names()):
            raise unknown_name("system", name, QUICK + NEURAL)
        outputs.claim(self.folder / "tables.md", r"\A## Table 8: accuracy \(%\) on ")
        for name in names:
            result = self._train(name, name, {})
            self._keep(name, Result(result.dev, result.trials, *self.worker.test(result.best(1))))
        if "ftlmpp" in names and len(three := self.results["ftlmpp"].best(3)) == 3:
            self._vote("3-ftlmpp", three)
            if "gbdtpp" in names:
                self._vote("gbdtpp-3-ftlmpp", self.results["gbdtpp"].best(1) + three)
        for system, without, overrides, _ in TABLE_9 if ablations else []:
            if system in names:
                key = _ablation_key(system, without)
                same_as_ftlm = without == "speaker embedding" and self.results.get("ftlm")
                self._keep(key, same_as_ftlm or self._train(key, system, overrides))
        return self.tables()

    def _keep(self, key: str, result: Result) -> None:
        self.results[key] = result
        files.write_text(self.folder / "tables.md", self.tables())

    def _train(self, key: str, system: str, overrides: Mapping[str, Any]) -> Result:
        settings = {**self.overrides, **overrides, "name": key}
        trials = [
            Trial(
                load_config(system, settings | {"train.seed": seed}, self.plugins),
                runs.Run(self.folder / key / f"seed{seed}"),
            )
            for seed in range(1 if system in _UNSEEDED else self.seeds)
        ]
        return Result(self.worker.dev(trials), trials)

    def _vote(self, key: str, members: Sequence[Trial]) -> None:
        dev = ensemble([Predictions.read(each.run.path / "dev") for each in members], "vote")
        test = ensemble(self.worker.test(members), "vote")
        dev.write(self.folder / key / "dev")
        test.write(self.folder / key / "test")
        self._keep(key, Result([dev], test=test))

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
            metrics = next((each.metrics for each in result.ranked.values()), {})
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
    if not (ranked := result.ranked):
        return ["diverged", "", ""]
    percent = {seed: 100 * each.metrics["accuracy"] for seed, each in ranked.items()}
    seeds = (f"{percent[n]:.1f}" if n in percent else "diverged" for n in range(len(result.dev)))
    mean = f"{statistics.mean(percent.values()):.1f}" if len(percent) == len(result.dev) else ""
    return [", ".join(seeds), mean, _with_interval(next(iter(ranked.values())))]
