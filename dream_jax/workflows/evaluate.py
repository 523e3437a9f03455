"""Scores every system on every set, and any of a run's steps as they come."""

import contextlib
import hashlib
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dream_jax import systems
from dream_jax.config import READING, Config, unflatten
from dream_jax.configs import load_config
from dream_jax.console import warn
from dream_jax.data.sources import available_splits, require_answers
from dream_jax.errors import UserError
from dream_jax.evaluation.exposure import is_leak
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage import files, followers, locking, outputs, runs
from dream_jax.training.distributed import by_leader, gather, is_leader, say, together
from dream_jax.workflows.runner import Job, Runner, claim

POLL_SECONDS = 2.0
PATIENCE_SECONDS = 60.0  # For a trainer to start, or to start again.


def evaluate_all(
    configs: Sequence[str],
    checkpoints: Sequence[str],
    sets: Sequence[tuple[str, str]],
    output: str | None = None,
    overrides: Mapping[str, Any] = {},
    plugins: Sequence[str] = (),
    steps: str = "best",
) -> list[Predictions]:
    """A set is data and a split. One result goes to `output`, and several to OUTPUT/DATA/SYSTEM."""
    runner, named, root = Runner(), {}, files.as_path(output) if output else None
    divided = [data for data, _ in sets if available_splits(data)]  # A file beside them is whole.
    for data, name in sets:
        pair = data, name if data in divided or not divided else "dev"
        split = runner.split(*pair)
        require_answers(split.questions, split.data, "Add it, or use the predict command.")
        named[f"{split.data}-{split.name}" if split.name else split.data] = pair
    configs = list(dict.fromkeys(configs))
    paths = list(dict.fromkeys(str(files.as_path(path)) for path in checkpoints))
    names = short_names([*(name.removesuffix(".py") for name in configs), *paths])

    def find(*sources: Config | files.PathLike) -> list[systems.Found]:
        return together(lambda: systems.find(sources, overrides, plugins))

    def jobs_of(name: str, config: Config, checkpoint: runs.Checkpoint | None = None) -> list[Job]:
        folders = [f"{each}/{name}" for each in short_names(list(named))]
        pairs = zip(named.values(), folders if len(names) * len(named) > 1 else [""], strict=True)
        return [Job(config, *pair, root and root / folder, checkpoint) for pair, folder in pairs]

    if steps == "best":  # A mistake in any system or folder is found before the work.
        found = zip(names, find(*map(load_config, configs), *paths), strict=True)
        results = runner.run([job for name, each in found for job in jobs_of(name, *each)])
    else:  # All are followed from the start, so a run that must wait its turn keeps its steps.
        pairs = zip(map(runs.Run, paths), names, strict=True)
        every = [_Steps(run, jobs_of(name, Config()), steps == "follow") for run, name in pairs]
        results = [result for each in every for result in each.score(runner, find)]
    kind = systems.kind_of(unflatten(results[0].metrics["config"]))
    if len(names) == 1 and isinstance(kind, systems.Neural):  # It is shown beside a baseline.
        results += runner.run([Job(load_config("dsw"), *pair) for pair in named.values()])
    return [result for n in range(len(named)) for result in results[n :: len(named)]]


class _Steps:
    """Runs the jobs with each step as their system, into a folder of its name in their outputs."""

    def __init__(self, run: runs.Run, jobs: Sequence[Job], follow: bool):
        self.run, self.jobs, self.follow = run, jobs, follow
        name = hashlib.sha256(str([(x.data, x.split, x.output) for x in jobs]).encode()).hexdigest()
        self.follower = followers.Follower(run.path, name[:16]) if follow and is_leader() else None

    def score(self, runner: Runner, find: Callable[..., Any]) -> list[Predictions]:
        done: dict[str, list[Predictions]] = {}
        by_leader(lambda: [outputs.claim_folder(job.output) for job in self.jobs if job.output])
        for names in _steps(self.run, self.follow):
            claim([job for name in names for job in self._jobs(name)])
            for name in names:
                try:
                    ((config, step),) = find(folder := self.run.checkpoints_folder / name)
                    done[name] = runner.run(self._jobs(name, config=config, checkpoint=step))
                except UserError:
                    if all(gather(folder in self.run.step_folders())):
                        raise
                    warn(f"The trainer removed step {name} before it could be scored.")
                    continue
                if self.follower:
                    from dream_jax.training.progress import write_events  # Slow to import.

                    self.follower.tell({name: _dev_figures(step, done[name])})
                    curve = followers.dev_figures(self.run.path).values()
                    with contextlib.suppress(UserError):  # The run may be read-only.
                        write_events(self.run, "follower", list(curve))
        if gather(self.run.is_finished())[0]:
            by_leader(lambda: self._finish(done))
        return [result for name in sorted(done, key=int) for result in done[name]]

    def _jobs(self, name: str, **system: Any) -> list[Job]:
        return [replace(x, output=x.output and x.output / name, **system) for x in self.jobs]

    def _finish(self, done: dict[str, list[Predictions]]) -> None:
        """Clears up what waited for the run's end, even from before this command was repeated."""
        for name in {*done, *(self.follower.scored if self.follower else ())}:
            folders = [job.output for job in self._jobs(name) if job.output]
            with contextlib.suppress(UserError):  # The user may have cleared some away.
                done |= {name: list(map(Predictions.read, folders))} if folders else {}
            for result in done.get(name, []):
                if result.metrics.pop("unfinished", False) and result.folder:
                    result.write(result.folder)
        if self.follower:
            from dream_jax.training.checkpoints import prune  # Imports Orbax.

            self.follower.ended.set()
            with contextlib.suppress(UserError), locking.exclusive(self.run.path):
                prune(self.run, self.run.experiment().settings["train.keep_checkpoints"])


def _dev_figures(step: runs.Checkpoint, results: Sequence[Predictions]) -> followers.Figures:
    """Only the run's own dev data counts, and only if it is read as the run reads it."""
    trained, figures = step.experiment, {}
    keys = [key for key in READING if not key.startswith(("name", "train."))]
    for result in results:
        metrics, rows, own = result.metrics, result.rows, trained.data.get("dev")
        say("Step {step}: {accuracy:.1%} ({name} on {data})".format_map(metrics))
        is_dev = metrics["data_hash"] == own if own else metrics["split"] == "dev"
        if is_leak([row.copied for row in rows]):
            rows = [row for row in rows if not row.copied]
        if is_dev and rows and all(metrics["config"][key] == trained.settings[key] for key in keys):
            accuracy = sum(row.prediction == row.label for row in rows) / len(rows)
            line = {"step": step.step, "dev_accuracy": accuracy, "dev_count": len(rows)}
            figures = {"line": line, "dev_hash": metrics["data_hash"]}
    return figures


def _steps(run: runs.Run, follow: bool) -> Iterator[list[str]]:
    """The steps' names, oldest first. With `follow`, each new few too, while a trainer runs."""
    if (run.path / runs.INFO_FILE).exists():
        raise UserError(f"{run.path} is one step. Name its run folder, or leave out --steps.")
    if follow and not run.path.exists():
        say(f"{run.path} does not exist. Waiting a minute for a trainer to make it.")
    seen: set[str] = set()
    alive_at, state = time.monotonic(), "running"

    def look() -> tuple[str, list[str]]:
        nonlocal alive_at
        # The state comes first, so that a step saved at the very end is not missed.
        is_held = locking.is_held(run.path)
        alive_at = time.monotonic() if is_held else alive_at
        is_average = run.step_folders() and not run.record_file.exists()
        if not follow or run.is_finished() or is_average:
            state = "ended"
        elif not is_held and run.has_diverged():
            state = "has diverged"
        elif not is_held and time.monotonic() - alive_at >= PATIENCE_SECONDS:
            state = "is unfinished, and has no trainer"
        else:
            state = "running"
        return state, [folder.name for folder in run.step_folders() if folder.name not in seen]

    while state == "running":
        state, names = gather(together(look))[0]
        seen.update(names)
        yield names
        if not names and state == "running":
            time.sleep(POLL_SECONDS)
    if not seen and state != "has diverged":
        raise UserError(f"{run.path} holds no checkpoints. Name a run folder.")
    if state != "ended":
        raise UserError(f"The run in {run.path} {state}. Every step that it kept has been scored.")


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
