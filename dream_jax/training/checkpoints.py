"""Saves and restores sharded state with Orbax, and keeps the best and the latest steps."""

import contextlib
import json
import re
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from dream_jax.console import warn
from dream_jax.errors import DamagedError, UserError
from dream_jax.nn import stacks
from dream_jax.nn.learner import Learner
from dream_jax.nn.parameters import Params
from dream_jax.storage import files, locking, runs
from dream_jax.storage.experiment import Experiment
from dream_jax.training import distributed
from dream_jax.training.chips import out_of_memory_explained
from dream_jax.training.engine import Engine, State

_MAX_CPU_COPY_BYTES = 2**30
_DELETING = "old.deleting"
_UNFINISHED = ("*.orbax-checkpoint-tmp*", "*.deleting")
_RETRY_SECONDS = 1
# How TensorStore says that bytes are missing or wrong, as opposed to out of reach.
_BAD_CONTENT = re.compile("DATA_LOSS|NOT_FOUND|OUT_OF_RANGE|Zstd-compressed|ZSTD_decompress")


def _by_name(tree: Any) -> dict[str, Any]:
    """Flat names outlive changes to Optax's state classes."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}


@jax.jit
def _checksum(tree: Any) -> jax.Array:
    """A wrapping sum of bit patterns, which is the same on any mesh."""
    bits = (jax.lax.bitcast_convert_type(leaf, jnp.uint32) for leaf in jax.tree.leaves(tree))
    return sum((each.sum() for each in bits), jnp.uint32(0))


def _causes(error: BaseException | None) -> list[BaseException]:
    """The error and those that led to it, innermost first."""
    return [*_causes(error.__cause__), error] if error else []


def _shows_damage(error: BaseException | None) -> bool:
    """Anything unknown counts as passing, since taking it for damage would roll a run back."""
    if error is None or (files.is_io_error(error) and not isinstance(error, FileNotFoundError)):
        return False
    if isinstance(error, FileNotFoundError | json.JSONDecodeError | UnicodeDecodeError):
        return True
    return bool(_BAD_CONTENT.search(str(error))) or _shows_damage(error.__cause__)


def _read(checkpoint: runs.Checkpoint, item: str, wanted: dict[str, Any]) -> dict[str, jax.Array]:
    # Not through the manager: a step's folder may stand alone, and each process reads by itself,
    # so that one which fails leaves no other at a barrier.
    alone = ocp.options.MultiprocessingOptions(jax.process_index(), {jax.process_index()})
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    path, args = checkpoint.path / item, ocp.args.StandardRestore(wanted)
    with contextlib.suppress(Exception):  # Orbax and TensorStore raise many kinds, some bare.
        return handler.restore(path, args=args)
    time.sleep(_RETRY_SECONDS)
    try:
        return handler.restore(path, args=args)
    except Exception as error:
        for each in _causes(error):
            if isinstance(each, jax.errors.JaxRuntimeError) or "RESOURCE_EXHAUSTED" in str(each):
                with out_of_memory_explained():  # The device failed, and not the checkpoint.
                    raise each from None
        cause = f"its {item} do not open ({str(error)[:200]})"
        if _shows_damage(error):
            raise DamagedError(f"The checkpoint {checkpoint.path} is damaged: {cause}.") from error
        raise UserError(
            f"Cannot read the checkpoint {checkpoint.path}: {cause}. Nothing was changed, so try "
            "again. If it never opens, move it away, and the one before it will be used."
        ) from error


def restore(
    checkpoint: runs.Checkpoint, item: str, abstract: Any, unused: Mapping[str, Any] = {}
) -> Any:
    """Reads `params` or `optimizer` into the shardings of `abstract`, whatever mesh saved it."""
    wanted = _by_name(abstract)
    if not wanted:  # Plain SGD has no state.
        return abstract
    stored = stacks.by_layer({**wanted, **unused})
    arrays = distributed.together(lambda: _read(checkpoint, item, stored))
    arrays = stacks.stacked(arrays, {**wanted, **unused})
    if int(_checksum(arrays)) != checkpoint.info["checksums"][item]:
        raise DamagedError(
            f"The checkpoint {checkpoint.path} is damaged: its {item} fail their checksum."
        )
    return jax.tree.unflatten(jax.tree.structure(abstract), [arrays[name] for name in wanted])


def left_out(learner: Learner) -> frozenset[str]:
    """The parameters that a checkpoint does not hold, because the learner supplies them again."""
    return frozenset() if learner.stores_frozen else learner.frozen


def leave_out_alike(first: Learner, second: Learner) -> bool:
    """Of two that differ in their seeds, which draw whatever no backbone supplies."""
    values = (each.initial_values(frozen_only=True) for each in (first, second))
    pairs = zip(*values, strict=True) if left_out(first) else ()
    return all(np.array_equal(ours, theirs) for (_, ours), (_, theirs) in pairs)


def _stored(learner: Learner, frozen: dict[str, Any]) -> dict[str, Any]:
    return {} if left_out(learner) else frozen


def abstract_parameters(engine: Engine) -> dict[str, Any]:
    """What a checkpoint's `params` holds."""
    return engine.abstract_state.params | _stored(engine.learner, engine.abstract_frozen)


def restore_parameters(checkpoint: runs.Checkpoint, engine: Engine) -> tuple[Params, Params]:
    """The trained and the frozen parameters."""
    params = restore(checkpoint, "params", abstract_parameters(engine))
    frozen = {name: params.pop(name) for name in engine.abstract_frozen if name in params}
    return params, frozen or engine.initial_parameters(frozen_only=True)[1]


def restore_optimizer(checkpoint: runs.Checkpoint, engine: Engine) -> Any:
    unused = {}
    if checkpoint.info["format_version"] < 3:  # These hold moments for a reader's fixed vectors.
        frozen = _stored(engine.learner, engine.abstract_frozen).items()
        unused = {f"0.{moment}.{name}": x for name, x in frozen for moment in ("mu", "nu")}
    return restore(checkpoint, "optimizer", engine.abstract_state.optimizer, unused)


def half_written(run: runs.Run) -> list[epath.Path]:
    """What a kill left of a save or a deletion. In a bucket, that has the step's own name."""
    whole = run.step_folders()
    return [
        folder
        for folder in files.children(run.checkpoints_folder)
        if folder not in whole and (folder.name.isdecimal() or any(map(folder.match, _UNFINISHED)))
    ]


def set_aside_after(run: runs.Run, step: int) -> None:
    """Clears the way for the steps to come. Damaged checkpoints are renamed, never deleted."""
    for folder in half_written(run):
        folder.rmtree(missing_ok=True)
    for folder in run.step_folders():
        if int(folder.name) > step:
            aside = folder.with_name(f"{folder.name}.damaged-{uuid.uuid4().hex[:6]}")
            files.move(folder, aside)
            warn(f"Moved the damaged checkpoint to {aside}.")


class _BestOnDev(ocp.checkpoint_managers.PreservationPolicy):
    """Orbax's `BestN` ranks by a file of its own, which runs of formats 1 and 2 do not have."""

    def __init__(self, saved: list[runs.Checkpoint]):
        self.saved = saved

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        self.saved = [best := runs.best_of(self.saved)]
        return [each.step == best.step for each in checkpoints]


class Saver:
    """Writes in the background. Old steps go only once a newer one is whole."""

    def __init__(self, run: runs.Run, learner: Learner, experiment: Experiment):
        self._run, self._learner, self._experiment = run, learner, experiment
        self._best = _BestOnDev(distributed.together(run.checkpoints))
        latest = ocp.checkpoint_managers.LatestN(learner.config.train.keep_checkpoints)
        kept = ocp.checkpoint_managers.AnyPreservationPolicy([latest, self._best])
        options = ocp.CheckpointManagerOptions(
            preservation_policy=kept,
            todelete_subdir=_DELETING,  # A crash cannot split a rename, as it can a deletion.
            lightweight_initialize=True,
        )
        with self._reporting():
            self._manager = ocp.CheckpointManager(run.checkpoints_folder, options=options)

    def save(
        self, step: int, state: State, dev_accuracy: float | None, frozen: Params, **notes: Any
    ) -> None:
        """`notes` join the checkpoint's info."""
        state = state._replace(params=state.params | _stored(self._learner, frozen))
        trees = {item: _by_name(tree) for item, tree in state._asdict().items()}
        info = runs.checkpoint_info(self._experiment, step, dev_accuracy) | notes
        info["checksums"] = {item: int(_checksum(tree)) for item, tree in trees.items() if tree}
        trees = {item: stacks.by_layer(tree) for item, tree in trees.items()}
        items = ocp.args.Composite(
            info=ocp.args.JsonSave(info),
            model=ocp.args.JsonSave(self._learner.to_json()),
            **{item: ocp.args.StandardSave(tree) for item, tree in trees.items() if tree},
        )
        with self._reporting():
            self._settle()
            self._best.saved.append(runs.Checkpoint(self._run.checkpoints_folder / str(step), info))
            self._manager.save(step, args=items, force=True)
            # On a CPU, stepping during the write would hold a second copy of the state in memory.
            leaves = jax.tree.leaves(state)
            on_cpu = all(device.platform == "cpu" for device in leaves[0].devices())
            if on_cpu and sum(leaf.nbytes for leaf in leaves) > _MAX_CPU_COPY_BYTES:
                self._manager.wait_until_finished()

    def check(self) -> None:
        """Raises if a save in the background has failed.

        `check_for_errors` would take the error from the thread that then deletes the old steps.
        """
        with self._reporting():
            if not self._manager.is_saving_in_progress():
                self._manager.wait_until_finished()

    def close(self) -> None:
        with self._reporting(), contextlib.closing(self._manager):
            self._settle()

    def _settle(self) -> None:
        self._manager.wait_until_finished()
        locking.check_held(self._run.path)
        if distributed.is_leader() and not files.is_remote(self._run.path):
            (self._run.checkpoints_folder / _DELETING).rmtree(missing_ok=True)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (UserError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:  # As in `_read`.
            raise UserError(
                f"Could not write a checkpoint in {self._run.path}: {str(error)[:200]}. If the "
                "disk is full, make room. The same command resumes from the last whole step."
            ) from error
