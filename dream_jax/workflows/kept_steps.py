"""The steps that a run keeps, and those that it has yet to save."""

import time
from collections.abc import Iterator

from etils import epath

from dream_jax.errors import UserError
from dream_jax.storage import locking, runs
from dream_jax.training import distributed

POLL_SECONDS = 2.0
PATIENCE_SECONDS = 60.0  # For a trainer to start, or to start again.


def kept_steps(run: runs.Run, follow: bool) -> Iterator[list[epath.Path]]:
    """The steps' folders, oldest first. With `follow`, each new few too, while a trainer runs."""
    if (run.path / runs.INFO_FILE).exists():
        raise UserError(f"{run.path} is one step. Name its run folder, or leave out --steps.")

    def look() -> tuple[str, list[str]]:
        # The state comes first, so that a step saved at the very end is not missed.
        state = _state(run) if follow else "ended"
        if state == "absent" and time.monotonic() - alive_at >= PATIENCE_SECONDS:
            state = "left"
        return state, [folder.name for folder in run.step_folders() if folder.name not in seen]

    if follow and not run.path.exists():
        distributed.say(f"{run.path} does not exist. Waiting a minute for a trainer to make it.")
    seen: set[str] = set()
    alive_at, state = time.monotonic(), "running"
    while state in ("running", "absent"):
        state, names = distributed.gather(distributed.together(look))[0]
        seen.update(names)
        if state == "running":
            alive_at = time.monotonic()
        if names:
            yield [run.checkpoints_folder / name for name in names]
        elif state in ("running", "absent"):
            time.sleep(POLL_SECONDS)
    if not seen and state != "diverged":
        raise UserError(f"{run.path} holds no checkpoints. Name a run folder.")
    if state != "ended":
        cause = "has diverged" if state == "diverged" else "is unfinished, and has no trainer"
        raise UserError(f"The run in {run.path} {cause}. Every step that it kept has been scored.")


def _state(run: runs.Run) -> str:
    is_held = locking.is_held(run.path)
    # An average has steps, and never had a trainer.
    if run.is_finished() or (run.step_folders() and not run.record_file.exists()):
        return "ended"
    return "running" if is_held else "diverged" if run.has_diverged() else "absent"
