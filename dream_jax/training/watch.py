"""Tells plug-ins' watchers of a job, `train` or `evaluate`. Their errors never reach it."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from dream_jax import plugins
from dream_jax.config import Config, flatten
from dream_jax.console import warn
from dream_jax.training.distributed import is_leader


class Watch:
    def __init__(self, job: str, config: Config, folder: object = None):
        self._warned: set[str] = set()
        named = [each.plugin for each in plugins.named(config.plugins)] if is_leader() else []
        about = job, flatten(config), str(folder) if folder else None
        started = (self._call(watcher, *about) for each in named for watcher in each.watchers)
        self._watchers = [each for each in started if each is not None]
        self._callbacks = [x for each in named for x in each.callbacks if job == "train"]

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        early = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
        self._tell("end", early if error else "finished")

    def record(self, values: Mapping[str, Any]) -> None:
        self._tell("record", values)
        for callback in self._callbacks:
            self._call(callback, values)

    def _tell(self, method: str, news: object) -> None:
        for watcher in self._watchers:
            self._call(lambda x, to=watcher: getattr(to, method)(x), news)

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """A service may come back, so a watcher that has failed still gets what follows."""
        try:
            return function(*copy.deepcopy(arguments))
        except (Exception, SystemExit) as error:
            if (kind := type(error).__name__) not in self._warned:
                self._warned.add(kind)
                cause = plugins.users_line(error) or f"{kind}: {error}"
                warn(f"A watcher failed, and the work goes on. {cause}")
            return None
