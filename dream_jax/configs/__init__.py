"""One experiment per file, each with a `get_config()`, and how a user's settings go on top."""

from importlib import import_module
from pathlib import Path
from typing import Any

from dream_jax import plugins as plugin_files
from dream_jax.config import (
    CLASSICAL,
    Config,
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
    """A built-in config or a Python file's `get_config()`, then plug-ins, then dotted overrides."""
    if name_or_file in CLASSICAL:
        config = Config(system=name_or_file)
    elif name_or_file in config_names():
        config = import_module(f"{__name__}.{name_or_file}").get_config()
    elif Path(name_or_file).is_file():
        config = plugin_files.run_file(name_or_file, lambda names: names.get("get_config", dict)())
    elif name_or_file.endswith(".py"):
        raise UserError(f"There is no config file {name_or_file}.")
    else:
        raise unknown_name("config", name_or_file, config_names())
    if not isinstance(config, Config):
        raise UserError(f"{name_or_file} must define get_config(), which returns a Config.")
    config.base = Path(name_or_file).stem
    config = overridden(with_plugins(config, plugins), overrides or {})
    check_effect(overrides or {}, [flatten(config)])
    return config


def overridden(settings: Settings, overrides: Settings) -> Config:
    """A number of epochs takes the place of the number of steps that the settings had."""
    length = {"train.max_steps": 0} if "train.epochs" in overrides else {}
    named = f"{settings['plugins']},{overrides.get('plugins', '')}"  # flags.txt names no watcher.
    return unflatten({**settings, **length, **overrides, "plugins": named})


def with_plugins(config: Config, files: plugin_files.Files) -> dict[str, Any]:
    """The config's dotted keys, once these plug-ins have been loaded and have set theirs."""
    new = plugin_files.load(files)
    settings = flatten(config) | plugin_files.added(new, "keys")
    return settings | {"plugins": f"{config.plugins},{new}"}
