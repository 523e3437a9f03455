"""A researcher's additions, from a Python file of their own. docs/plugins.md shows how.

A config names its plug-ins, so they reach only the runs that asked for them. Only `load` runs a
file's code: a stored config that names a file which nobody has loaded is refused.
"""

import hashlib
import os
import runpy
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from dream_jax.errors import UserError

Files = Iterable[str | os.PathLike[str]]


@dataclass(frozen=True, kw_only=True)
class Plugin:
    """What a file sets as `PLUGIN`. Each table joins the package's own table of that kind."""

    keys: Mapping[str, Any] = field(default_factory=dict)  # New config keys, or others' values.
    losses: Mapping[str, Any] = field(default_factory=dict)  # choice/losses.py
    objectives: Mapping[str, Any] = field(default_factory=dict)  # training/objectives.py
    optimizers: Mapping[str, Any] = field(default_factory=dict)  # training/optimizer.py
    adapters: Mapping[str, Any] = field(default_factory=dict)  # transformer/adapters.py
    inputs: Mapping[str, Any] = field(default_factory=dict)  # prompting/marks.py
    heads: Mapping[str, Any] = field(default_factory=dict)  # choice/heads.py
    prompts: Mapping[str, Any] = field(default_factory=dict)  # prompting/prompts.py
    fields: Mapping[str, Any] = field(default_factory=dict)  # prompting/marks.py
    families: Mapping[str, Any] = field(default_factory=dict)  # decoder/families.py
    systems: Mapping[str, Any] = field(default_factory=dict)  # systems.py
    watchers: Sequence[Callable[..., Any]] = ()  # training/watch.py
    callbacks: Sequence[Callable[[dict[str, Any]], object]] = ()  # Given each line of a run's log.

    @property
    def only_watches(self) -> bool:
        """If so it changes no result, and no run or checkpoint depends on it."""
        return replace(self, watchers=(), callbacks=()) == Plugin()


class Loaded(NamedTuple):
    path: Path
    source: bytes
    digest: str
    plugin: Plugin


_loaded: dict[str, Loaded] = {}  # By file name.
_user_files: set[str] = set()


def run_file(path: str | os.PathLike[str], read: Callable[[dict[str, Any]], Any]) -> Any:
    """What `read` makes of the names that a user's Python file defines."""
    _user_files.add(str(path))
    try:
        return read(runpy.run_path(str(path)))
    except Exception as error:
        raise UserError(users_line(error) or f"{path} failed: {error}") from error


def users_line(error: BaseException) -> str | None:
    """The error beside the innermost line of a user's file that led to it, if one did."""
    frames = traceback.extract_tb(error.__traceback__)
    if not (theirs := [frame for frame in frames if frame.filename in _user_files]):
        return None
    last = theirs[-1]
    return f"{last.filename}, line {last.lineno}:\n    {last.line}\n{type(error).__name__}: {error}"


def load(files: Files) -> str:
    """Runs the files, and returns the value of the config key `plugins` that names them."""
    paths = list(dict.fromkeys(Path(each).expanduser().resolve() for each in files))
    for path in paths:
        if not path.is_file():
            raise UserError(f"There is no plug-in file {path}.")
        if "," in path.name or sum(other.name == path.name for other in paths) > 1:
            raise UserError(f"Rename {path}: a plug-in needs a name of its own, with no comma.")
        known, source = _loaded.get(path.name), path.read_bytes()
        if not known or (known.path, known.source) != (path, source):
            if not isinstance(plugin := run_file(path, lambda names: names.get("PLUGIN")), Plugin):
                raise UserError(f"{path} must set PLUGIN = dream_jax.Plugin(...).")
            digest = hashlib.sha256(source).hexdigest()[:16]
            _loaded[path.name] = Loaded(path, source, digest, plugin)
    return key_for(_loaded[path.name] for path in paths)


def key_for(files: Iterable[Loaded]) -> str:
    return ",".join(f"{each.path.name}@{each.digest}" for each in files)


def digests(key: str) -> dict[str, str]:
    """By file name, so a plug-in that the key repeats comes once."""
    pairs = (each.rpartition("@") for each in key.split(",") if each)
    return {name or digest: digest for name, _, digest in pairs}


def named(key: str) -> list[Loaded]:
    """The plug-ins of a config's `plugins` key."""
    for name, digest in digests(key).items():
        if name not in _loaded:
            raise UserError(
                f"This was made with the plug-in {name}, and no code runs unasked. If you trust "
                f"that file, add --plugin={name}. A run folder keeps a copy in plugins/."
            )
        if digest != _loaded[name].digest:
            raise UserError(
                f"The plug-in {name} has been edited since this was made, so it may give other "
                f"results. Give the run folder's copy instead: --plugin=RUN/plugins/{digest}/{name}"
            )
    return [_loaded[name] for name in digests(key)]


def edited(before: str, now: str) -> list[str]:
    """The plug-ins that both keys name, with different hashes."""
    return [name for name, x in digests(before).items() if digests(now).get(name, x) != x]


def without_watchers(key: str) -> str:
    watchers = key_for(each for each in _loaded.values() if each.plugin.only_watches).split(",")
    return ",".join(each for each in key.split(",") if each not in watchers)


def with_watchers(key: str, files: Files) -> str:
    """A checkpoint's `plugins` key, with those of these files that only watch."""
    watchers = (each for each in named(load(files)) if each.plugin.only_watches)
    return ",".join(dict.fromkeys(filter(None, f"{key},{key_for(watchers)}".split(","))))


def added(key: str, table: str) -> dict[str, Any]:
    """What the named plug-ins add to one table, such as `losses`."""
    entries: dict[str, Any] = {}
    for each in named(key):
        own = getattr(each.plugin, table)
        if twice := [name for name in own if entries.get(name, own[name]) != own[name]]:
            raise UserError(f"Two plug-ins define '{twice[0]}' among their {table}. Rename one.")
        entries |= own
    return entries
