"""The run folder and the checkpoints in it, for every system. docs/files.md has the layout."""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from etils import epath

from dream_jax import plugins
from dream_jax.config import RUNTIME, Config, config_names, unflatten
from dream_jax.console import warn
from dream_jax.errors import DamagedError, UserError
from dream_jax.storage import files, followers
from dream_jax.storage.experiment import Experiment, differences
from dream_jax.storage.migrations import FORMAT_VERSION
from dream_jax.version import VERSION

# Where Orbax puts the JSON items of a checkpoint, and how it marks one in a bucket as whole.
INFO_FILE, MODEL_FILE, COMMIT_FILE = "info/metadata", "model/metadata", "commit_success.txt"
SEEN_FILE = "seen.gz"  # What has been trained on. A run has it, and each step a copy.


@dataclass(frozen=True)
class Checkpoint:
    path: epath.Path
    info: dict[str, Any]

    @classmethod
    def open(cls, path: epath.Path) -> "Checkpoint":
        info = files.read_json(path / INFO_FILE)
        files.check_format(info, FORMAT_VERSION, path)
        return cls(path, info)

    @property
    def step(self) -> int:
        return self.info["step"]

    @property
    def experiment(self) -> Experiment:
        return Experiment.read(self.info)

    @property
    def config(self) -> Config:
        return unflatten(self.experiment.settings)

    @property
    def run(self) -> "Run | None":
        """None for a step that was moved out."""
        return Run(self.path.parent.parent) if self.path.parent.name == "checkpoints" else None

    @property
    def is_unfinished(self) -> bool:
        """Whether its run has yet to reach its end. A step that was moved out cannot tell."""
        if (run := self.run) and run.record_file.exists():
            return not run.is_finished()
        return self.info.get("unfinished", False)  # An average says so of its members.

    def model(self) -> dict[str, Any]:
        """What the system stored about itself, such as its tokenizer."""
        return files.read_json(self.path / MODEL_FILE)


def checkpoint_info(
    experiment: Experiment, step: int, dev_accuracy: float | None
) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "version": VERSION,
        "step": step,
        "dev_accuracy": dev_accuracy,
        **experiment.to_json(),
    }


class Run:
    def __init__(self, path: files.PathLike):
        self.path = files.as_path(path)
        self.record_file = self.path / "run.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.flags_file = self.path / "flags.txt"
        self.seen_file = self.path / SEEN_FILE
        self.events_folder = self.path / "tensorboard"
        self.checkpoints_folder = self.path / "checkpoints"

    def step_folders(self) -> list[epath.Path]:
        """The checkpoints that were written to the end, oldest first."""
        folders = (p for p in files.children(self.checkpoints_folder) if p.name.isdecimal())
        if files.is_remote(self.path):  # A bucket cannot rename a finished folder into place.
            folders = (path for path in folders if (path / COMMIT_FILE).exists())
        return sorted(folders, key=lambda path: int(path.name))

    def checkpoints(self) -> list[Checkpoint]:
        found = []
        for folder in self.step_folders():
            try:
                found.append(Checkpoint.open(folder))
            except DamagedError as error:
                warn(f"Passing over checkpoint {folder.name}: {error}")
        return found

    def record(self) -> dict[str, Any]:
        record = files.read_json(self.record_file)
        files.check_format(record, FORMAT_VERSION, self.record_file)
        return record

    def is_finished(self) -> bool:
        return self.record_file.exists() and self.record()["finished"]

    def has_results(self) -> bool:
        return self.is_finished() or bool(self.step_folders())

    def has_diverged(self) -> bool:
        return self.record_file.exists() and "diverged" in self.record()

    def experiment(self) -> Experiment:
        return Experiment.read(self.record())

    def mark(self, **outcome: Any) -> None:
        files.write_json(self.record_file, self.record() | outcome)

    def own_metrics(self) -> list[dict[str, Any]]:
        if not self.metrics_file.exists():
            return []
        return files.read_json_lines(self.metrics_file, growing=True)

    def metrics(self) -> list[dict[str, Any]]:
        """The trainer's lines, and a follower's for the steps that only it has scored on dev."""
        own = self.own_metrics()
        measured = {line["step"] for line in own if "dev_accuracy" in line}
        added = [x for step, x in followers.dev_figures(self.path).items() if step not in measured]
        return sorted(own + added, key=lambda line: line["step"])

    def surplus(self, keep: int) -> list[epath.Path]:
        """The steps that may go: not the newest, nor the best, nor any that a follower awaits."""
        is_awaited = followers.is_awaited(self.path)  # First, or a step could be scored between.
        saved = self.checkpoints()
        best = [best_of(saved), best_of(saved, followed=False)] if saved else []
        return [
            each.path for each in saved[:-keep] if each not in best and not is_awaited(each.step)
        ]

    def has_begun(self) -> bool:
        """Whether the folder holds a run. Refuses if training would replace someone's file.

        A run's files grow, so no manifest can list them. They are ours if its run.json is.
        """
        if self.record_file.exists():
            if not {"data", "finished", "config"} <= self.record().keys():
                raise UserError(f"{self.record_file} is not ours. Use a new --workdir.")
            if self.flags_file.exists() and b"--workdir=" not in self.flags_file.read_bytes():
                raise UserError(f"{self.flags_file} is not ours to replace. Move it.")
            return True
        found = [
            path for path in (self.flags_file, self.metrics_file, self.seen_file) if path.exists()
        ]
        if found := found or files.children(self.checkpoints_folder):
            raise UserError(
                f"{self.path} holds {found[0].relative_to(self.path)} but no run.json, so that is "
                "not ours to replace. Move it, or use a new --workdir."
            )
        for folder in (self.checkpoints_folder, self.events_folder):
            if folder.exists() and not folder.is_dir():
                raise UserError(f"A run needs the folder {folder}. Move the file of that name.")
        return False

    def check_same(self, now: Experiment, ignoring: Collection[str] = ()) -> None:
        """Refuses to mix two experiments in one folder, and says how to resume the first."""
        before = self.experiment()
        if not (found := differences(before, now, [*RUNTIME, *ignoring])):
            return
        keys = [key for key in found if key in before.settings and key != "plugins"]
        flags = shlex.join(f"--config.{key}={before.settings[key]}" for key in keys)
        cures = [f"add {flags}"] if keys else []
        if "plugins" in found:
            pairs = plugins.digests(before.settings["plugins"]).items()
            copies = (f"--plugin={self.path}/plugins/{digest}/{name}" for name, digest in pairs)
            cures.append(f"give {shlex.join(copies) or 'nothing'} in place of your --plugin flags")
        if found.keys() - before.settings.keys() - now.settings.keys():
            cures.append("put its files back as they were")
        raise UserError(
            f"{self.path} holds a different run: {'; '.join(found.values())}. Use a new --workdir "
            f"or, to go on with that run, {' and '.join(cures) or 'leave out your new keys'}"
        )

    def write_record(self, experiment: Experiment, data: str, **progress: Any) -> None:
        """Writes run.json, copies of the plug-ins, and the flags that repeat the run."""
        record = {"format_version": FORMAT_VERSION, "version": VERSION, "data": data}
        record |= {"finished": False, **progress, **experiment.to_json()}
        files.write_json(self.record_file, record)
        settings = experiment.settings
        for each in plugins.named(settings["plugins"]):
            files.write_bytes(self.path / "plugins" / each.digest / each.path.name, each.source)
        # Every key is spelled out, so any built-in config will do as the base.
        base = settings["base"] if settings["base"] in config_names() else "ftlmpp"
        flags = {"config": base, "data": data, "workdir": self.path}
        flags |= {f"config.{key}": value for key, value in settings.items()}
        files.write_text(self.flags_file, "".join(f"--{k}={v}\n" for k, v in flags.items()))

    def save_without_arrays(
        self, info: dict[str, Any], model: dict[str, Any], copies: Mapping[str, epath.Path]
    ) -> None:
        """The checkpoint of a system that is not neural, in the layout that Orbax gives."""
        folder = self.checkpoints_folder / str(info["step"])
        staging = folder if files.is_remote(folder) else folder.with_suffix(".partial")
        files.write_json(staging / INFO_FILE, info)
        files.write_json(staging / MODEL_FILE, model)
        for name, source in {SEEN_FILE: self.seen_file, **copies}.items():
            with files.writing(staging / name):
                source.copy(staging / name, overwrite=True)
        files.write_text(staging / COMMIT_FILE, "")
        if staging != folder:
            staging.rename(folder)


def best_of(checkpoints: list[Checkpoint], followed: bool = True) -> Checkpoint:
    """The highest on dev, and the later of equals. With no dev scores, the latest.

    A follower's figure overrules the trainer's, which may be of only a part of dev.
    """
    run = checkpoints[0].run
    figures = followers.dev_figures(run.path) if run and followed else {}

    def rank(checkpoint: Checkpoint) -> tuple[float, int]:
        accuracy = figures.get(checkpoint.step, checkpoint.info)["dev_accuracy"]
        return -1 if accuracy is None else accuracy, checkpoint.step

    return max(checkpoints, key=rank)


def find_checkpoint(path: files.PathLike) -> Checkpoint:
    """Opens one step's folder, or a run folder's best step."""
    run = Run(path)
    if (run.path / INFO_FILE).exists():
        return Checkpoint.open(run.path)
    if checkpoints := run.checkpoints():
        newest, figures = checkpoints[-1], followers.dev_figures(run.path)
        if figures and newest.step not in figures and newest.info["dev_accuracy"] is None:
            warn(f"Step {newest.step} may be better, but --steps=follow has yet to score it.")
        return best_of(checkpoints)
    raise UserError(
        f"{path} holds no checkpoint that opens. Name a run folder that has saved a step, "
        "or RUN/checkpoints/STEP."
    )
