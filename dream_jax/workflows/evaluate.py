"""Scores every system on every set, and any of a run's steps as they come."""

import dataclasses
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from dream_jax import systems
from dream_jax.config import Config, unflatten
from dream_jax.configs import load_config
from dream_jax.console import warn
from dream_jax.data.sources import require_answers
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage import files, locking, runs
from dream_jax.training.distributed import gather, say, together
from dream_jax.workflows.runner import Job, Runner, claim, refreshed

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
    runner, named = Runner(), {}
    for pair in sets:
        split = runner.split(*pair)
        require_answers(split.questions, split.data, "Add it, or use the predict command.")
        named[f"{split.data}-{split.name}" if split.name else split.data] = pair
    configs = list(dict.fromkeys(configs))
    paths = list(dict.fromkeys(str(files.as_path(path)) for path in checkpoints))
    names = short_names([*(name.removesuffix(".py") for name in configs), *paths])

    def find(*sources: Config | files.PathLike) -> list[systems.Found]:
        return together(lambda: systems.find(sources, overrides, plugins))

    def jobs_of(name: str, config: Config, checkpoint: runs.Checkpoint | None) -> Iterator[Job]:
        for folder, pair in zip(short_names(list(named)), named.values(), strict=True):
            place = f"{output}/{folder}/{name}" if len(names) * len(named) > 1 else output
            yield Job(config, *pair, files.as_path(place) if output and place else None, checkpoint)

    results: list[Predictions] = []
    if steps == "best":  # A mistake in any system or folder is found before the work.
        found = zip(names, find(*map(load_config, configs), *paths), strict=True)
        results = runner.run([job for name, each in found for job in jobs_of(name, *each)])
    else:
        for name, path in zip(names, paths, strict=True):
            jobs = list(jobs_of(name, Config(), None))
            results += _score_steps(runner, runs.Run(path), jobs, find, steps == "follow")
    kind = systems.kind_of(unflatten(results[0].metrics["config"]))
    if len(names) == 1 and isinstance(kind, systems.Neural):  # It is shown beside a baseline.
        results += runner.run([Job(load_config("dsw"), *pair) for pair in named.values()])
    return [result for n in range(len(named)) for result in results[n :: len(named)]]


def _score_steps(
    runner: Runner, run: runs.Run, jobs: Sequence[Job], find: Callable[..., Any], follow: bool
) -> list[Predictions]:
    """Runs the jobs with each step as their system, into a folder of its name in their outputs."""
    done: list[tuple[Predictions, Job]] = []
    for names in _steps(run, follow):
        moved = {
            name: [
                dataclasses.replace(job, output=job.output and job.output / name) for job in jobs
            ]
            for name in names
        }
        claim([job for own in moved.values() for job in own])
        for name, own in moved.items():
            try:
                ((config, step),) = find(run.checkpoints_folder / name)
                own = [dataclasses.replace(job, config=config, checkpoint=step) for job in own]
                results = runner.run(own)
            except UserError:
                if all(gather(run.checkpoints_folder / name in run.step_folders())):
                    raise
                warn(f"The trainer removed step {name} before it could be scored.")
                continue
            done += zip(results, own, strict=True)
            for result in results if follow else []:
                say("Step {step}: {accuracy:.1%} ({name} on {data})".format_map(result.metrics))
    return [refreshed(result, job, job.checkpoint) for result, job in done]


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
