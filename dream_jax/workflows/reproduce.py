"""Runs systems, seeds and ablations, selects on dev, and sets the results beside the paper's."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dream_jax import effects
from dream_jax import plugins as plugin_files
from dream_jax.config import config_names, flatten, load_config, overridden, unflatten
from dream_jax.errors import UserError, unknown_name
from dream_jax.evaluation import paper
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.predictions import Predictions
from dream_jax.evaluation.statistics import LEVEL
from dream_jax.evaluation.sweep_table import gaps
from dream_jax.evaluation.text_tables import Number, Rows, markdown_table, table_files
from dream_jax.storage import files, outputs, runs, unedited
from dream_jax.storage.experiment import SEED, Experiment, differences
from dream_jax.workflows.trials import Diverged, Trial, Worker

QUICK = ("random", "wm", "sw", "dsw", "dswpp", "gbdtpp")
NEURAL = ("sar", "gar", "comatch", "ftlm", "ftlmpp")
_UNSEEDED = ("random", "wm", "sw", "dsw", "dswpp")  # Choosing among guesses would flatter chance.

# Each row of a decoder comes twice: on GPT-2, and on the paper's own backbone.
_GPT1 = "_gpt1"
TABLE_8 = {
    key + suffix: row._replace(title=row.title + words)
    for key, row in paper.TABLE_8.items()
    for suffix, words in [("", ""), (_GPT1, " on OpenAI GPT")][: 1 + ("ftlm" in key)]
}
TABLE_9 = paper.TABLE_9 + [
    row._replace(system=row.system + _GPT1) for row in paper.TABLE_9 if row.system == "ftlmpp"
]
_COLUMNS = "System", "Dev, each seed", "Dev, mean", "Dev, selected"
_NOTE = f"""A mean stands with its standard deviation over seeds. In Table 9, a star marks a
difference from the whole system with p < {LEVEL}, paired and corrected by Holm."""


@dataclass(frozen=True)
class Result:
    dev: Sequence[Predictions | Diverged]  # One for each seed. Empty for an absent feature.
    trials: Sequence[Trial] = ()
    test: Predictions | None = None  # Of the seed that is best on dev.

    @property
    def ranked(self) -> dict[int, Predictions]:
        """The seeds that did not diverge, with the best on dev first."""
        scored = [(n, each) for n, each in enumerate(self.dev) if isinstance(each, Predictions)]
        return dict(sorted(scored, key=lambda pair: -pair[1].metrics["accuracy"]))

    @property
    def is_whole(self) -> bool:
        """The mean of the seeds that survived would flatter a system."""
        return len(self.ranked) == len(self.dev) > 0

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
        self.results: dict[str, Result] = {}

    def run(self, names: Sequence[str], ablations: bool) -> str:
        """Returns the tables, which tables.md also holds as they fill."""
        known = set(TABLE_8).intersection(config_names())
        for name in set(names) - known:
            raise unknown_name("system", name, known)
        for key in self.overrides.keys() & {"name", "system"}:
            raise UserError(f"Each row has its own config.{key}. Choose rows with --systems.")
        whole = {name: self._trials(name, name, {}) for name in names}
        effects.check_effect(self.overrides, [flatten(each[0].config) for each in whole.values()])
        ablated = {}
        for system, without, overrides, _ in TABLE_9 if ablations else []:
            if system in names:
                trials = self._trials(key := _ablation_key(system, without), system, overrides)
                ablated[key] = [] if _is_same(whole[system], trials) else trials
        outputs.check_ours(self.folder / "tables.md", "paper tables")
        for name in self._table_files():
            unedited.check(self.folder / name)
        self.worker.check([trial for each in (whole | ablated).values() for trial in each])

        for name, trials in whole.items():
            result = Result(self.worker.dev(trials), trials)
            self._keep(name, Result(result.dev, trials, *self.worker.test(result.best(1))))
        for name in ("ftlmpp", f"ftlmpp{_GPT1}"):
            if name in names and len(three := self.results[name].best(3)) == 3:
                self._vote(f"3-{name}", three)
                if "gbdtpp" in names:
                    self._vote(f"gbdtpp-3-{name}", self.results["gbdtpp"].best(1) + three)
        for key, trials in ablated.items():
            twin = next((x for x in whole.values() if trials and _is_same(x, trials)), trials)
            self._keep(key, Result(self.worker.dev(twin), twin))
        for name, table in self._table_files().items():
            unedited.write(self.folder / name, table)
        return self.tables()

    def _table_files(self) -> dict[str, bytes]:
        eighth = table_files("table8", self._table_8(), _NOTE)
        return eighth | table_files("table9", self._table_9(), _NOTE)

    def _keep(self, key: str, result: Result) -> None:
        self.results[key] = result
        files.write_text(self.folder / "tables.md", self.tables())

    def _trials(self, key: str, system: str, overrides: Mapping[str, Any]) -> list[Trial]:
        base = flatten(load_config(system, None, self.plugins))
        settings = flatten(config := overridden(base, {**self.overrides, **overrides, "name": key}))
        seeds = range(1 if system in _UNSEEDED else self.seeds)
        return [
            Trial(unflatten(settings | {SEED: seed}), runs.Run(self.folder / key / f"seed{seed}"))
            for seed in (config.train.seed + n for n in seeds)
        ]

    def _vote(self, key: str, members: Sequence[Trial]) -> None:
        dev = ensemble([Predictions.read(each.run.path / "dev") for each in members], "vote")
        test = ensemble(self.worker.test(members), "vote")
        dev.write(self.folder / key / "dev")
        test.write(self.folder / key / "test")
        self._keep(key, Result([dev], test=test))

    def _table_8(self) -> Rows:
        rows: list[list[str | Number]] = [
            [*_COLUMNS, "Test, selected", "Paper, dev", "Paper, test"]
        ]
        for key, (title, dev, test) in TABLE_8.items():
            if (result := self.results.get(key)) or not key.endswith(_GPT1):
                tested = _with_interval(result.test) if result and result.test else ""
                rows.append([title, *_dev_cells(result), tested, Number(dev), Number(test)])
        return rows

    def _table_9(self) -> Rows:
        scored = {k: list(x.ranked.values()) for k, x in self.results.items() if x.is_whole}
        p_values: dict[str, float] = {}
        for system in {row.system for row in TABLE_9} & scored.keys():
            own = {k: x for k, x in scored.items() if k.partition("-without-")[0] == system}
            p_values |= {key: gap["p_value"] for key, gap in gaps(own, system).items()}
        rows: list[list[str | Number]] = [[*_COLUMNS, "Paper, dev"]]
        for system, without, _, published in TABLE_9:
            if system in self.results or not system.endswith(_GPT1):
                key = _ablation_key(system, without)
                cells = _dev_cells(self.results.get(key), p_values.get(key, 1) < LEVEL)
                title = f"{TABLE_8[system].title} without {without}"
                rows.append([title, *cells, Number(published) if published else ""])
        return rows

    def tables(self) -> str:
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
            f"## Table 8: accuracy (%) on {self.data}\n\n{markdown_table(self._table_8())}\n\n"
            f"## Table 9: ablations\n\n{markdown_table(self._table_9())}\n\n"
            f"{_NOTE}\n\n{''.join(notes)}"
        )


def _is_same(first: Sequence[Trial], second: Sequence[Trial]) -> bool:
    return not differences(
        Experiment.of(first[0].config), Experiment.of(second[0].config), ["name"]
    )


def _ablation_key(system: str, without: str) -> str:
    return f"{system}-without-{without.lower().replace(' ', '-')}"


def _with_interval(predictions: Predictions) -> str:
    metrics = predictions.metrics
    low, high = (100 * each for each in metrics["interval"])
    return "{:.1f} ({correct}/{labelled}; {:.1f} to {:.1f})".format(
        100 * metrics["accuracy"], low, high, **metrics
    )


def _dev_cells(result: Result | None, marked: bool = False) -> list[str | Number]:
    if not (result and result.dev):
        return ["absent from the whole system" if result else "not run", "", ""]
    if not (ranked := result.ranked):
        return ["diverged", "", ""]
    percent = {seed: 100 * each.metrics["accuracy"] for seed, each in ranked.items()}
    seeds = (f"{percent[n]:.1f}" if n in percent else "diverged" for n in range(len(result.dev)))
    spread = statistics.stdev(percent.values()) if len(percent) > 1 else None
    mean = Number(statistics.mean(percent.values()), spread, marked) if result.is_whole else ""
    return [", ".join(seeds), mean, _with_interval(next(iter(ranked.values())))]
