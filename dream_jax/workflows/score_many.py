"""Scores every system on every set, and skips what is done."""

import copy
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from dream_jax import systems
from dream_jax.config import Config, flatten
from dream_jax.console import warn
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions, claim_output
from dream_jax.storage import files, runs
from dream_jax.storage.outputs import claim_folder
from dream_jax.training.distributed import by_leader, check_same_everywhere, gather, say, together
from dream_jax.workflows.kept_steps import kept_steps
from dream_jax.workflows.score import Split, record_of, score

Outputs = Sequence[str | None]  # A folder for each split.


@dataclass
class Scorer:
    splits: Sequence[Split]
    _spare: list = field(default_factory=list)

    def system(
        self, config: Config, checkpoint: runs.Checkpoint | None, outputs: Outputs
    ) -> list[Predictions]:
        """A result for each split. The model is loaded only if there is work for it."""
        check_same_everywhere("the system", [flatten(config), checkpoint and checkpoint.info])
        system, results = None, []
        for split, output in zip(self.splits, outputs, strict=True):
            own = config if checkpoint else with_shots_from(config, split)
            if not (result := _saved(own, checkpoint, split, output)):
                if not system or system.config != own:
                    system = None  # Two models may not fit.
                    system = systems.build(own, checkpoint, self._spare)
                result = score(system, split, output)
            results.append(result)
        return results

    def steps(
        self,
        run: runs.Run,
        config_of: Callable[[runs.Checkpoint], Config],
        outputs: Outputs,
        follow: bool,
    ) -> Iterator[Predictions]:
        """The results of each kept step, which go to a folder of its name inside each output."""
        written: list[tuple[Predictions, str | None]] = []
        by_leader(lambda: [claim_folder(output) for output in outputs if output])
        for folders in kept_steps(run, follow):
            places = {each: [x and f"{x}/{each.name}" for x in outputs] for each in folders}
            claim_all([output for own in places.values() for output in own])
            for folder, own in places.items():
                try:
                    checkpoint = together(functools.partial(runs.Checkpoint.open, folder))
                    results = self.system(config_of(checkpoint), checkpoint, own)
                except UserError:
                    if all(gather(folder in run.step_folders())):
                        raise
                    warn(f"The trainer removed step {folder.name} before it could be scored.")
                    continue
                written += zip(results, own, strict=True)
                yield from results
        if gather(run.is_finished())[0]:  # It may have finished since the first were scored.
            for result, output in written:
                if result.metrics.pop("unfinished", False) and output:
                    by_leader(functools.partial(result.write, output))


def claim_all(outputs: Outputs) -> None:
    by_leader(lambda: [claim_output(output) for output in outputs if output])


def with_shots_from(config: Config, split: Split) -> Config:
    """Unless the config names their source, shots come from the scored data's training split."""
    config = copy.deepcopy(config)
    if config.model.shots and not config.model.shots_from:
        config.model.shots_from = split.data
    return config


def _saved(
    config: Config, checkpoint: runs.Checkpoint | None, split: Split, output: str | None
) -> Predictions | None:
    """The result in `output`, if scoring again would give the same."""

    def read() -> Predictions | None:
        if not output or not (files.as_path(output) / "metrics.json").exists():
            return None
        try:
            saved = Predictions.read(output)
        except UserError:
            return None
        wanted = record_of(config, checkpoint, split)["fingerprint"]
        return saved if saved.metrics.get("fingerprint") == wanted else None

    saved = together(read)
    if not all(gather(saved is not None)) or not saved or not output:
        return None
    say(f"{output} is already scored.")
    # A run can finish, and a checkpoint be calibrated, with no change to a score.
    kept = {k: v for k, v in saved.metrics.items() if k not in ("unfinished", "temperature")}
    result = Predictions(saved.rows, kept | systems.origin_of(config, checkpoint))
    if gather(result != saved)[0]:
        by_leader(lambda: result.write(output))
    return result


def short_names(paths: Sequence[str]) -> list[str]:
    """A folder's name for each: the fewest last parts of its path that tell it from the others."""
    parts = [[x for x in path.split("/") if x not in ("", ".", "checkpoints")] for path in paths]
    names = []
    for own in parts:
        depth = 2 if own and own[-1].isdecimal() else 1  # A step alone says too little.
        while depth < len(own) and sum(each[-depth:] == own[-depth:] for each in parts) > 1:
            depth += 1
        names.append(re.sub(r"[^\w.=-]+", "-", "-".join(own[-depth:])).strip(".-") or "root")
    if twice := [path for path, name in zip(paths, names, strict=True) if names.count(name) > 1]:
        raise UserError(f"{' and '.join(twice)} would share a name. Rename one, or leave it out.")
    return names
