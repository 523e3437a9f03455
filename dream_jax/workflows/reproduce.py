"""Runs systems, seeds and ablations, selects on dev, and sets the results beside the paper's."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from dream_jax import plugins as plugin_files
from dream_jax.config import check_effect, config_names, flatten
from dream_jax.configs import load_config, overridden
from dream_jax.errors import UserError, unknown_name
from dream_jax.evaluation import comparison, paper
from dream_jax.evaluation.comparison import Comparison, Standing, between, compare, percent
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.predictions import Predictions
from dream_jax.evaluation.tables import Cell, Number, Table
from dream_jax.storage import files, outputs
from dream_jax.storage.experiment import SEED, Experiment, differences
from dream_jax.training.distributed import by_leader
from dream_jax.workflows.trials import Trial, Worker

QUICK = ("random", "wm", "sw", "dsw", "dswpp", "gbdtpp")
NEURAL = ("sar", "gar", "comatch", "ftlm", "ftlmpp")
_UNSEEDED = ("random", "wm", "sw", "dsw", "dswpp")  # Choosing among guesses would flatter chance.

# Each row of a decoder comes twice: on GPT-2, and on the paper's own backbone.
_GPT1 = "_gpt1"
TABLE_8 = paper.TABLE_8 | {
    key + _GPT1: row._replace(title=f"{row.title} on OpenAI GPT")
    for key, row in paper.TABLE_8.items()
    if "ftlm" in key
}
TABLE_9 = paper.TABLE_9 + [
    row._replace(system=row.system + _GPT1) for row in paper.TABLE_9 if row.system == "ftlmpp"
]
_COLUMNS = "System", "Dev, each seed", "Dev, mean", "Dev, selected", "Dev, trained on"
_NOTE = f"{comparison.SPREAD} A star marks an ablation's gap with {comparison.TEST}"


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
        self.dev: dict[str, Sequence[Predictions | None]] = {}  # Empty for an absent feature.
        self.test: dict[str, Predictions] = {}  # Of the seed that is best on dev.

    def run(self, names: Sequence[str], ablations: bool) -> str:
        """Returns the tables, which tables.md also holds as they fill."""
        known = set(TABLE_8).intersection(config_names())
        for name in set(names) - known:
            raise unknown_name("system", name, known)
        for key in self.overrides.keys() & {"name", "system"}:
            raise UserError(f"Each row has its own config.{key}. Choose rows with --systems.")
        whole = {name: self._trials(name, name, {}) for name in names}
        check_effect(self.overrides, [flatten(each[0][0]) for each in whole.values()])
        ablated = {}
        for row in TABLE_9:
            if ablations and row.system in names:
                trials = self._trials(_key(row), row.system, row.overrides)
                twin = next((x for x in whole.values() if _is_same(x[0], trials[0])), trials)
                ablated[_key(row)] = [] if twin is whole[row.system] else twin
        self.worker.check([trial for each in (whole | ablated).values() for trial in each])
        by_leader(lambda: outputs.reserve(self.folder, "reproduce", self._files()))

        ranked = {}
        for name, trials in whole.items():
            self.dev[name] = self.worker.run(trials)
            ranked[name] = [trials[n] for n in Standing.of(self.dev[name]).ranked_seeds]
            if ranked[name]:
                (self.test[name],) = self._scored(ranked[name][:1], "test")
            self._write()
        for name in ("ftlmpp", f"ftlmpp{_GPT1}"):
            if len(three := ranked.get(name, [])[:3]) == 3:
                self._vote(f"3-{name}", three)
                if "gbdtpp" in names:
                    self._vote(f"gbdtpp-3-{name}", ranked["gbdtpp"][:1] + three)
        for key, trials in ablated.items():
            self.dev[key] = self.worker.run(trials)
            self._write()
        return self._files()["tables.md"].decode()

    def _trials(self, key: str, system: str, overrides: Mapping[str, Any]) -> list[Trial]:
        base = flatten(load_config(system, None, self.plugins))
        settings = flatten(overridden(base, {**self.overrides, **overrides, "name": key}))
        seeds = (settings[SEED] + n for n in range(1 if system in _UNSEEDED else self.seeds))
        return [(overridden(settings, {SEED: n}), self.folder / key / f"seed{n}") for n in seeds]

    def _scored(self, trials: Sequence[Trial], split: str) -> list[Predictions]:
        return [each for each in self.worker.run(trials, split) if each]

    def _vote(self, key: str, members: Sequence[Trial]) -> None:
        dev, test = (ensemble(self._scored(members, split), "vote") for split in ("dev", "test"))
        by_leader(lambda: dev.write(self.folder / key / "dev"))
        by_leader(lambda: test.write(self.folder / key / "test"))
        self.dev[key], self.test[key] = [dev], test
        self._write()

    def _write(self) -> None:
        by_leader(lambda: outputs.write(self.folder, "reproduce", self._files()))

    def _files(self) -> dict[str, bytes]:
        eighth, ninth = self._table_8(), self._table_9()
        page = [f"## Table 8: accuracy (%) on {self.data}", eighth.markdown()]
        page += ["## Table 9: ablations", ninth.markdown(), _NOTE]
        for key, tested in self.test.items():
            used = tested.metrics.get("resources", {}).values()
            names = ", ".join(x["source"] if isinstance(x, dict) else x for x in used) or "nothing"
            left_out = ", ".join(tested.metrics.get("left_out", [])) or "nothing"
            if {names, left_out} != {"nothing"}:
                page.append(f"- {TABLE_8[key].title} used {names}; left out: {left_out}.")
        text = "\n\n".join(page) + "\n"
        return eighth.files("table8") | ninth.files("table9") | {"tables.md": text.encode()}

    def _table_8(self) -> Table:
        rows: list[list[Cell]] = [[*_COLUMNS, "Test, selected", "Paper, dev", "Paper, test"]]
        for key, (title, dev, test) in TABLE_8.items():
            if key in self.dev or not key.endswith(_GPT1):
                tested = _with_interval(self.test.get(key))
                cells = self._dev_cells(key, self._compared([key]))
                rows.append([title, *cells, tested, Number(dev), Number(test)])
        return Table(rows, _NOTE)

    def _table_9(self) -> Table:
        rows: list[list[Cell]] = [[*_COLUMNS, "Paper, dev"]]
        for system, group in itertools.groupby(TABLE_9, lambda row: row.system):
            own = list(group) if system in self.dev or not system.endswith(_GPT1) else []
            found = self._compared([system, *map(_key, own)])
            for row in own:
                title = f"{TABLE_8[system].title} without {row.without}"
                published = Number(row.dev) if row.dev else ""
                rows.append([title, *self._dev_cells(_key(row), found), published])
        return Table(rows, _NOTE)

    def _compared(self, keys: Sequence[str]) -> Comparison:
        """The others against the first."""
        return compare({key: self.dev[key] for key in keys if self.dev.get(key)}, keys[0])

    def _dev_cells(self, key: str, found: Comparison) -> list[Cell]:
        if not (seeds := self.dev.get(key)):
            return ["absent from the whole system" if key in self.dev else "not run", "", "", ""]
        cells, places = found.cells(key), found.standings[key].ranked_seeds
        mean, best = cells["Accuracy (%)"], _with_interval(seeds[places[0]] if places else None)
        return [cells["Each seed"] or str(mean), mean, best, cells["Trained on"]]


def _is_same(first: Trial, second: Trial) -> bool:
    return not differences(Experiment.of(first[0]), Experiment.of(second[0]), ["name"])


def _key(ablation: paper.Ablation) -> str:
    return f"{ablation.system}-without-{ablation.without.lower().replace(' ', '-')}"


def _with_interval(result: Predictions | None) -> str:
    if not result:
        return ""
    own = Standing.of([result])
    return f"{percent(own.mean)} ({own.correct}/{own.questions}; {between(own.interval)})"
