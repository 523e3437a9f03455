"""The run folder and the checkpoints in it, for every system. docs/files.md has the layout."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from etils import epath

from dream_jax import plugins
from dream_jax.config import Config, Is, config_names, flatten, tagged, unflatten
from dream_jax.console import warn
from dream_jax.errors import DamagedError, UserError
from dream_jax.storage import files, outputs, retuning
from dream_jax.version import VERSION

FORMAT_VERSION = 2

# Where Orbax puts the JSON items of a checkpoint, and how it marks one in a bucket as whole.
INFO_FILE, MODEL_FILE, COMMIT_FILE = "info/metadata", "model/metadata", "commit_success.txt"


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
    def config(self) -> Config:
        return unflatten(self.info["config"])

    def model(self) -> dict[str, Any]:
        """What the system stored about itself, such as its tokenizer."""
        return files.read_json(self.path / MODEL_FILE)


def checkpoint_info(config: Config, step: int, dev_accuracy: float | None) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "version": VERSION,
        "step": step,
        "dev_accuracy": dev_accuracy,
        "config": flatten(config),
    }


class Run:
    def __init__(self, path: files.PathLike):
        self.path = files.as_path(path)
        self.record_file = self.path / "run.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.flags_file = self.path / "flags.txt"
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

    def mark_finished(self) -> None:
        files.write_json(self.record_file, self.record() | {"finished": True})

    def metrics(self) -> list[dict[str, Any]]:
        if not self.metrics_file.exists():
            return []
        return files.read_json_lines(self.metrics_file, growing=True)

    def has_begun(self) -> bool:
        """Whether the folder holds a run. Refuses if training would replace someone's file."""
        outputs.check_ours(self.record_file, outputs.json_opening("format_version", "data_hashes"))
        if self.record_file.exists():
            outputs.check_ours(self.flags_file, r"(?m)^--config=.*\n--data=.*\n--workdir=")
            return True
        found = [path for path in (self.flags_file, self.metrics_file) if path.exists()]
        if found := found or files.children(self.checkpoints_folder):
            raise UserError(
                f"{self.path} holds {found[0].relative_to(self.path)} but no run.json, so that is "
                "not ours to replace. Move it, or use a new --workdir."
            )
        for folder in (self.checkpoints_folder, self.events_folder):
            if folder.exists() and not folder.is_dir():
                raise UserError(f"A run needs the folder {folder}. Move the file of that name.")
        return False

    def settings_for(self, config: Config, say: Callable[[str], None]) -> Config:
        """A checked copy of `config`, on this run's own values if its built-in was retuned."""
        today = flatten(unflatten(flatten(config)))  # Checks a hand-made config.
        own = retuning.retuned_keys(config, self.record()) if self.has_begun() else {}
        if own:
            listed = ", ".join(f"{key}={own[key]!r} (now {today[key]!r})" for key in own)
            say(
                f"The built-in config {config.origin.base} has been retuned since this run began. "
                f"It resumes on its own recorded settings: {listed}. For today's, use a new "
                "--workdir."
            )
        return replace(unflatten(today | own), origin=config.origin)

    def check_same_recipe(self, config: Config, data_hashes: Mapping[str, str]) -> None:
        """Refuses to mix two experiments in one folder."""
        if not self.has_begun():
            return
        record = self.record()
        # Through a config and back, so that keys newer than the run take their defaults.
        before, now = flatten(unflatten(record["config"])), flatten(config)
        free = tagged(Is.FREE)
        changes = [
            f"config.{key} was {before.get(key)!r} and is now {now[key]!r}"
            for key in now
            if now[key] != before.get(key) and key not in free
        ]
        changes += [
            f"the {split} data has changed"
            for split in record["data_hashes"] | dict(data_hashes)
            if record["data_hashes"].get(split) != data_hashes.get(split)
        ]
        if changes:
            raise UserError(
                f"{self.path} holds a different run: {'; '.join(changes)}. "
                f"Resume it with --flagfile={self.flags_file}, or use a new --workdir."
            )

    def write_record(
        self, config: Config, data: str, data_hashes: Mapping[str, str], **progress: Any
    ) -> None:
        """Writes run.json, copies of the plug-ins, and the flags that repeat the run."""
        settings = flatten(config)
        record = {"format_version": FORMAT_VERSION, "version": VERSION, "data": data}
        record |= {"data_hashes": data_hashes, "finished": False, **progress}
        is_new = not self.record_file.exists()
        origin = retuning.origin_today(config) if is_new else retuning.origin_of(self.record())
        files.write_json(self.record_file, record | {"origin": origin, "config": settings})
        for each in plugins.named(config.plugins):
            files.write_bytes(self.path / "plugins" / each.digest / each.path.name, each.source)
        # Every key is spelled out, so any built-in config will do as the base.
        base = config.name if config.name in config_names() else "ftlmpp"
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
        for name, source in copies.items():
            with files.writing(staging / name):
                source.copy(staging / name, overwrite=True)
        files.write_text(staging / COMMIT_FILE, "")
        if staging != folder:
            staging.rename(folder)


def best_of(checkpoints: list[Checkpoint]) -> Checkpoint:
    """The highest on dev, and the later of equals. With no dev scores, the latest."""

    def rank(checkpoint: Checkpoint) -> tuple[float, int]:
        accuracy = checkpoint.info["dev_accuracy"]
        return -1 if accuracy is None else accuracy, checkpoint.step

    return max(checkpoints, key=rank)


def find_checkpoint(path: files.PathLike) -> Checkpoint:
    """Opens one step's folder, or a run folder's best step."""
    run = Run(path)
    if (run.path / INFO_FILE).exists():
        return Checkpoint.open(run.path)
    if checkpoints := run.checkpoints():
        return best_of(checkpoints)
    raise UserError(
        f"{path} holds no checkpoint that opens. Name a run folder that has saved a step, "
        "or RUN/checkpoints/STEP."
    )
