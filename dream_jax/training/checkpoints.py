"""Saves and restores sharded state with Orbax, and keeps the best and the latest steps."""

import contextlib
import itertools
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from dream_jax.console import warn
from dream_jax.errors import DamagedError, UserError
from dream_jax.nn import stacks
from dream_jax.nn.learner import Learner, Params
from dream_jax.storage import files, locking, runs
from dream_jax.storage.experiment import Experiment
from dream_jax.training import distributed
from dream_jax.training.chips import out_of_memory_explained
from dream_jax.training.engine import State
from dream_jax.training.spare import Spare

Arrays = dict[str, Any]  # By name: arrays, or their shapes and types.

_KEY = jax.dtypes.prng_key  # An optimiser may keep one.
_MAX_CPU_COPY_BYTES = 2**30
_UNFINISHED = ("*.orbax-checkpoint-tmp*", "*.deleting")


def _by_name(tree: Any) -> Arrays:
    """Flat names outlive changes to Optax's state classes."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}


def _bit_sum(arrays: list[Any]) -> Any:
    arrays = [jax.random.key_data(x) if jax.dtypes.issubdtype(x.dtype, _KEY) else x for x in arrays]
    return sum(x.view(f"uint{8 * x.dtype.itemsize}").sum(dtype=np.uint32) for x in arrays)


def _checksum(arrays: Arrays) -> int:
    """A wrapping sum of bit patterns, which is the same on the host and on any mesh."""
    on_host = sum(int(_bit_sum([x])) for x in arrays.values() if not isinstance(x, jax.Array))
    # In one program: between CPU processes, the collectives of several can wait for each other.
    on_devices = [x for x in arrays.values() if isinstance(x, jax.Array)]
    return (on_host + int(jax.jit(_bit_sum)(on_devices) if on_devices else 0)) % 2**32


def _check(checkpoint: runs.Checkpoint, item: str, checksum: int) -> None:
    if checksum % 2**32 != checkpoint.info["checksums"][item]:
        raise DamagedError(
            f"The checkpoint {checkpoint.path} is damaged: its {item} fail their checksum."
        )


@contextlib.contextmanager
def _plainly_named(folder: epath.Path) -> Iterator[epath.Path]:
    """The folder, or a link to it. Orbax takes `run[1]` for a pattern, and `\\` for a separator."""
    if files.is_remote(folder) or re.fullmatch(r"[\w/.,= -]*", str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        os.symlink(folder, link := epath.Path(scratch, "link"))
        yield link


def _read(folder: epath.Path, wanted: Arrays | None) -> Arrays:
    """Each array goes to its sharding, or to the host if it has none. None reads only shapes."""
    # Each process reads by itself, so that one which fails leaves no other at a barrier.
    alone = ocp.options.MultiprocessingOptions(jax.process_index(), {jax.process_index()})
    reader = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    with _plainly_named(folder) as path:
        if wanted is None:
            stored = reader.metadata(path).tree
            return {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in stored.items()}
        on_host = ocp.RestoreArgs(restore_type=np.ndarray)
        places = {
            name: ocp.ArrayRestoreArgs(sharding=x.sharding) if x.sharding else on_host
            for name, x in wanted.items()
        }
        args = ocp.args.PyTreeRestore(wanted, places, partial_restore=True)
        return reader.restore(path, args=args)


def read(checkpoint: runs.Checkpoint, item: str, wanted: Arrays | None = None) -> Arrays:
    """Damage rolls a run back. So it is only what fails again, though its files are in reach."""
    folder = checkpoint.path / item
    with contextlib.suppress(Exception):  # Orbax and TensorStore raise many kinds, some bare.
        return _read(folder, wanted)
    try:
        _touch_files(folder)
        return _read(folder, wanted)
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        with out_of_memory_explained():
            if isinstance(cause, jax.errors.JaxRuntimeError) or "RESOURCE_EXHAUSTED" in str(cause):
                raise cause from None  # The device has failed, and not the checkpoint.
        problem = f"its {item} do not open ({str(cause)[:200]})"
        is_passing = files.is_io_error(error) or isinstance(cause, OSError | MemoryError)
        if isinstance(error, FileNotFoundError) or not is_passing:
            raise DamagedError(f"The checkpoint {folder.parent} is damaged: {problem}.") from error
        raise UserError(
            f"Cannot read the checkpoint {folder.parent}: {problem}. Nothing was changed, so try "
            "again. If it never opens, move it away, and the one before it will be used."
        ) from error


def _touch_files(folder: epath.Path) -> None:
    """Raises the disk's or the bucket's own error, which TensorStore gives only as text."""
    for path in folder.iterdir():
        if path.is_dir():
            _touch_files(path)
        else:
            with path.open("rb") as file:
                file.read(1)


def restore(checkpoint: runs.Checkpoint, item: str, abstract: Any) -> Any:
    """Reads `params` or `optimizer` into the shardings of `abstract`, whatever mesh saved it."""
    wanted = _by_name(abstract)
    if not wanted:  # Plain SGD has no state.
        return abstract
    # The checksum also covers what is no longer wanted, such as old moments of fixed vectors.
    arrays = distributed.together(
        lambda: read(checkpoint, item, read(checkpoint, item) | stacks.by_layer(wanted))
    )
    found = stacks.stacked(arrays, wanted)
    _check(checkpoint, item, _checksum(found | arrays))
    return jax.tree.unflatten(jax.tree.structure(abstract), list(found.values()))


def needs_its_seed(learner: Learner) -> bool:
    """Whether its checkpoints leave out weights that were drawn at random."""
    return bool(learner.frozen) and learner.frozen_from_seed and not learner.stores_frozen


def restore_parameters(checkpoint: runs.Checkpoint, spare: Spare) -> tuple[Params, Params]:
    """The trained and the frozen parameters, for the engine that `spare` gave last."""
    engine = spare.engine
    stored = engine.abstract_frozen if engine.learner.stores_frozen else {}
    params = restore(checkpoint, "params", engine.abstract_state.params | stored)
    frozen = {name: params.pop(name) for name in stored}
    return params, frozen or spare.frozen()


def trained_values(checkpoint: runs.Checkpoint) -> Iterator[tuple[str, np.ndarray]]:
    """On the host, a layer at a time. Damage may show only after the last, so read to the end."""
    stored, checksum = sorted(read(checkpoint, "params").items()), 0
    for _, layer in itertools.groupby(stored, lambda pair: pair[0].split(".")[:2]):
        values = read(checkpoint, "params", dict(layer))
        checksum += _checksum(values)
        yield from values.items()
    _check(checkpoint, "params", checksum)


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


def prune(run: runs.Run, keep: int) -> None:
    """A step first stops counting as whole, since a crash can split a deletion."""
    for folder in run.surplus(keep):
        if files.is_remote(folder):
            (folder / runs.COMMIT_FILE).unlink(missing_ok=True)
        else:
            folder = folder.replace(folder.with_suffix(".deleting"))
        folder.rmtree(missing_ok=True)


class Saver:
    """Writes in the background. Old steps go only once a newer one has been seen to open."""

    def __init__(self, run: runs.Run, learner: Learner, experiment: Experiment):
        self._run, self._learner, self._experiment = run, learner, experiment
        self._writer = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())
        self._finisher, self._link = ThreadPoolExecutor(1), contextlib.ExitStack()
        self._saving: Future | None = None

    def save(
        self, step: int, state: State, dev_accuracy: float | None, frozen: Params, **notes: Any
    ) -> None:
        """`notes` join the checkpoint's info."""
        self.wait()
        locking.check_held(self._run.path)
        params = state.params | frozen if self._learner.stores_frozen else state.params
        trees = {"params": params, "optimizer": _by_name(state.optimizer)}
        trees = {item: tree for item, tree in trees.items() if tree}
        info = runs.checkpoint_info(self._experiment, step, dev_accuracy) | notes
        info["checksums"] = {item: _checksum(tree) for item, tree in trees.items()}
        items = ocp.args.Composite(
            info=ocp.args.JsonSave(info),
            model=ocp.args.JsonSave(self._learner.to_json()),
            **{item: ocp.args.StandardSave(stacks.by_layer(tree)) for item, tree in trees.items()},
        )
        with self._reporting():
            run = runs.Run(self._link.enter_context(_plainly_named(self._run.path)))
            self._writer.save(run.checkpoints_folder / str(step), args=items)
        self._saving = self._finisher.submit(self._finish, step, list(trees))
        # On a CPU, stepping during the write would hold a second copy of the state in memory.
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(state))
        if jax.default_backend() == "cpu" and size > _MAX_CPU_COPY_BYTES:
            self.wait()

    def _finish(self, step: int, items: list[str]) -> None:
        run, folder = self._run, self._run.checkpoints_folder / str(step)
        with self._reporting(), self._link:
            self._writer.wait_until_finished()
            if distributed.is_leader():
                for item in items:  # This opens every array, and reads none.
                    _read(folder / item, None)
                locking.check_held(run.path)
                if run.seen_file.exists():  # So that a step which is moved still knows.
                    files.write_bytes(folder / runs.SEEN_FILE, run.seen_file.read_bytes())
                prune(run, self._learner.config.train.keep_checkpoints)

    def check(self) -> None:
        """Raises if a save in the background has failed."""
        if self._saving and self._saving.done():
            self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def close(self) -> None:
        with self._reporting(), self._finisher, contextlib.closing(self._writer):
            self.wait()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (UserError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:  # As in `read`.
            raise UserError(
                f"Could not write a checkpoint in {self._run.path}: {str(error)[:200]}. If the "
                "disk is full, make room. The same command resumes from the last whole step."
            ) from error
