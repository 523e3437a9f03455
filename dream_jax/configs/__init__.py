"""One experiment per file, each with a `get_config()`, and how a user's settings go on top."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

from dream_jax import plugins as plugin_files
from dream_jax.config import (
    CLASSICAL,
    Config,
    Implied,
    Settings,
    check_effect,
    config_names,
    flatten,
    unflatten,
)
from dream_jax.errors import UserError, unknown_name


def load_config(
    name_or_file: str, overrides: Settings | None = None, plugins: plugin_files.Files = ()
) -> Config:
    """A built-in config or a Python file's `get_config()`, then plug-ins, then dotted overrides.

    `FILE.py:TEXT` calls `get_config("TEXT")`.
    """
    source, *variant = re.split(r"(?<=\.py):", str(name_or_file), maxsplit=1)
    if source in CLASSICAL:
        config = Config(system=source)
    elif source in config_names():
        config = import_module(f"{__name__}.{source}").get_config()
    elif Path(source).is_file():
        config = plugin_files.run_file(
            source, lambda names: "get_config" in names and names["get_config"](*variant)
        )
    elif source.endswith(".py"):
        raise UserError(f"There is no config file {source}.")
    else:
        raise unknown_name("config", source, config_names())
    if not isinstance(config, Config):
        raise UserError(f"{source} must define get_config(), which returns a Config.")
    config.base = ":".join([Path(source).stem, *variant])
    config = overridden(with_plugins(config, plugins), overrides or {})
    check_effect(overrides or {}, [flatten(config)])
    return config


def overridden(settings: Settings, overrides: Settings) -> Config:
    """Whoever names a backbone gets the form that it was tuned in, unless they set that too."""
    if "model.backbone" not in overrides:
        return unflatten(settings, overrides)
    from dream_jax.storage import hub  # Only now, since it is slow to import.

    revision = overrides.get("model.revision", settings["model.revision"])
    form = hub.tuned_form(str(overrides["model.backbone"]), str(revision))
    return unflatten(settings, {key: form[key] for key in form if key in settings}, overrides)


def with_plugins(config: Config, files: plugin_files.Files) -> dict[str, Any]:
    """The config's dotted keys, once these plug-ins have been loaded and have set theirs."""
    new = plugin_files.load(files)
    return flatten(overridden(flatten(config), plugin_files.added(new, "keys") | {"plugins": new}))


def resuming(config: Config, stored: Settings) -> Config:
    """A run keeps the schedule that it began on, if no more than its length has been set."""
    schedule = config.train.schedule_steps
    if schedule or not isinstance(schedule, Implied):
        return config
    return unflatten(flatten(config), {"train.schedule_steps": stored["train.schedule_steps"]})
