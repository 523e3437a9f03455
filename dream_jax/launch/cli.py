"""What the commands share: their common flags, their help and how they fail."""

import atexit
import gc
import io
import logging
import os
import re
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from absl import flags

from dream_jax import plugins
from dream_jax.config import Config, chosen_keys, flatten, load_config, overridden, unflatten
from dream_jax.effects import check_effect
from dream_jax.errors import Stopped, UserError, unknown_name
from dream_jax.launch import data_flags

FLAGS = flags.FLAGS


def define_config_flags() -> None:
    flags.DEFINE_string(
        "config",
        None,
        "A built-in config's name, or a Python file. Override any of its keys with a dotted "
        "flag, such as --config.train.seed=1. --helpfull lists the keys.",
    )
    define_config_key_flags()


def define_config_key_flags() -> None:
    define_plugin_flag()
    _define_keys(Config())


def define_plugin_flag() -> None:
    flags.DEFINE_multi_string("plugin", [], "A Python file of your own additions. May be repeated.")


def _define_keys(config: Config) -> None:
    for key, default in flatten(config).items():
        if f"config.{key}" not in FLAGS:
            is_switch = isinstance(default, bool) or key == "model.scan_layers"
            as_text = flags.ArgumentParser(), flags.ArgumentSerializer()
            flags.DEFINE(
                as_text[0], f"config.{key}", None, "", FLAGS, as_text[1], boolean=is_switch
            )


def config_overrides() -> dict[str, Any]:
    given = (name for name in FLAGS if name.startswith("config.") and FLAGS[name].value is not None)
    return {name.removeprefix("config."): FLAGS[name].value for name in given}


def typed_overrides() -> dict[str, Any]:
    """The keys that the user chose. A run's flags.txt lists every key, and so chooses none."""
    overrides = config_overrides()
    typed = {re.sub(r"--?(no)?config\.|=.*", "", each) for each in sys.argv}
    return {k: x for k, x in overrides.items() if k in typed or k in chosen_keys(overrides)}


def unchecked_config() -> Config:
    """What --config, --plugin and the dotted flags say together."""
    base = flatten(load_config(FLAGS.config, None, FLAGS.plugin))
    config = overridden(flatten(overridden(base, config_overrides())), typed_overrides())
    if config.model.shots and not config.model.shots_from and "data" in FLAGS:
        config.model.shots_from = FLAGS.data
    return config


def config() -> Config:
    """Refuses a key that would have no effect."""
    check_effect(typed_overrides(), [flatten(chosen := unchecked_config())])
    return chosen


def require(*names: str) -> None:
    if missing := [f"--{name}" for name in names if not FLAGS[name].value]:
        raise UserError(f"This command needs {' and '.join(missing)}. See --help.")


def _help(with_config_keys: bool) -> str:
    lines = [str(sys.modules["__main__"].__doc__).strip(), "", "Flags:"]
    for name in _own_flags():
        flag = FLAGS[name]
        if not name.startswith("config."):
            default = f" (default: {flag.default})" if flag.default else ""
            lines += [f"  --{name}", flags.text_wrap(f"{flag.help}{default}", 100, " " * 6)]
        elif with_config_keys:
            lines.append(f"  --{name}")
    return "\n".join([*lines, "  --flagfile", "      A file of further flags, one on each line."])


def _own_flags() -> list[str]:
    return [
        flag.name
        for module, defined in FLAGS.flags_by_module_dict().items()
        if module == sys.argv[0] or module.startswith("dream_jax")
        for flag in defined
    ]


def _load_plugins() -> None:
    """Before the other flags are read, since some of those may be a plug-in's keys."""
    FLAGS(sys.argv, known_only=True)
    loaded = plugins.load(FLAGS.plugin)
    if "config.plugins" in FLAGS:
        plugins.named(FLAGS["config.plugins"].value or "")  # A run's flags.txt names its own.
        _define_keys(unflatten({"plugins": loaded}))
    FLAGS.unparse_flags()


def _parse_flags() -> None:
    if asked := {"-h", "--help", "--helpfull"}.intersection(sys.argv):
        print(_help("--helpfull" in asked))
        sys.exit(0)
    try:
        if "plugin" in FLAGS:
            _load_plugins()
        _, *stray = FLAGS(sys.argv)
    except flags.UnrecognizedFlagError as error:
        known = [f"--{name}" for name in _own_flags()]
        raise unknown_name("flag", f"--{error.flagname}", known) from None
    except flags.Error as error:
        raise UserError(str(error)) from None
    if stray:
        raise UserError(f"Unexpected argument '{stray[0]}'. Flags are written --name=value.")


def _fail(message: str, status: int) -> NoReturn:
    sys.stdout.flush()
    print(message, file=sys.stderr, flush=True)
    os._exit(status)  # A normal exit would wait for the other hosts, which may never come.


def run(main: Callable[[], None]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may not have the data's script.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports and questions are a million objects that all stay alive. At its usual pace the
    # collector would walk them again and again, and once more at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        _parse_flags()
        data_flags.settle()
        # Orbax and TFDS narrate each move, gcsfs each retry, and asyncio each failed array.
        for name in ("absl", "gcsfs", "asyncio"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        main()
    except (UserError, OSError) as error:
        _fail(f"Error: {error}", 1)
    except Stopped as stopped:
        sys.exit(stopped.args[0])
    except KeyboardInterrupt:
        _fail("Interrupted.", 130)
    except Exception as error:
        from dream_jax.storage import files

        if theirs := plugins.users_line(error):
            _fail(f"Error: {theirs}", 1)
        if files.is_io_error(error):  # A bucket's errors are no OSError.
            _fail(f"Error: {type(error).__name__}: {error}", 1)
        _fail(traceback.format_exc(), 1)
