"""What the commands share: how flags are read, their help, and how they fail."""

import argparse
import atexit
import gc
import io
import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from absl import app, flags
from absl import logging as absl_logging

from dream_jax import console, plugins
from dream_jax.config import KEYS, Config, Implied, check_effect, flatten, unflatten
from dream_jax.configs import load_config, overridden
from dream_jax.errors import Stopped, UserError, unknown_name
from dream_jax.storage import files, migrations

FLAGS = flags.FLAGS
_TEXT = flags.ArgumentParser[str]()

_stored: dict[str, Any] = {}  # Every key of an earlier run, if its flags.txt is to repeat it.
_chosen: dict[str, Any] = {}  # The other dotted flags.
_callbacks: list[Callable[[], None]] = []
after_parsing = _callbacks.append


class _CommaList(flags.MultiFlag):
    def parse(self, argument: Any) -> None:
        is_path = os.path.exists(argument)  # A folder may have a comma in its name.
        super().parse(argument if is_path else flags.ListParser().parse(argument))


def define_list(name: str, text: str, default: Sequence[str] = (), commas: bool = False) -> None:
    """A repeat adds to a list. Any other flag is refused if it is repeated."""
    kind = _CommaList if commas else flags.MultiFlag
    flag: flags.Flag = kind(_TEXT, flags.ArgumentSerializer(), name, list(default), text)
    flag.help = f"{text} Repeat it{', or use commas,' if commas else ''} to give several."
    flags.DEFINE_flag(flag)


def define_config_flags() -> None:
    text = "A built-in name, FILE.py or FILE.py:VARIANT. Set any key as in --config.train.seed=1."
    flags.DEFINE_string("config", None, text)
    define_config_key_flags()


def define_config_key_flags() -> None:
    define_plugin_flag()
    _define_keys(Config())


def define_plugin_flag() -> None:
    define_list("plugin", "A Python file of your own additions.")


def _define_keys(config: Config) -> None:
    """Their values stay text, for the config to check. A switch also stands bare, or with `no`."""
    for key, default in flatten(config).items():
        if (name := f"config.{key}") not in FLAGS:
            is_switch = isinstance(default, bool) or (key in KEYS and KEYS[key].type == bool | None)
            flag = flags.Flag(_TEXT, None, name, None, "See docs/configs.md.", boolean=is_switch)
            flags.DEFINE_flag(flag, module_name="config keys")


def config_overrides() -> dict[str, Any]:
    """The keys that the user chose. A run's flags.txt lists every key, and so chooses none."""
    return dict(_chosen)


def unchecked_config() -> Config:
    """What --config, --plugin, a run's flags.txt and the dotted flags say together."""
    config = load_config(FLAGS.config, None, FLAGS.plugin)
    if not _stored:
        return overridden(flatten(config), _chosen)
    config = unflatten(flatten(config), _stored)
    config.train.schedule_steps = Implied(config.train.schedule_steps)
    return unflatten(flatten(config), _chosen)


def config() -> Config:
    """Refuses a key that would have no effect."""
    found = unchecked_config()
    check_effect(_chosen, [flatten(found)])
    return found


def define_cluster_flags() -> None:
    flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0, to start several by hand.")
    flags.DEFINE_integer("num_processes", None, "With --coordinator: how many there are.")
    flags.DEFINE_integer("process_id", None, "With --coordinator: this one's number, from 0.")
    flags.DEFINE_enum("cluster", None, ["tpu", "slurm"], "Detect the processes instead.")


def start_jax(config: Config | None = None) -> None:
    """Call before anything touches a device. With no config, the dotted flags are read."""
    from dream_jax.training import runtime

    key = "train.deterministic"
    config = config or unflatten({key: _chosen.get(key, False)})
    names = "cluster", "coordinator", "num_processes", "process_id"
    runtime.start(config[key], *(FLAGS[name].value for name in names if name in FLAGS))


def require(*names: str) -> None:
    if missing := [f"--{name}" for name in names if not FLAGS[name].value]:
        raise UserError(f"This command needs {' and '.join(missing)}. See --help.")


def _help(is_full: bool) -> str:
    """absl's own would leave out the flags that several commands share."""
    lines = [str(sys.modules["__main__"].__doc__), "Flags (--helpfull adds the config keys):"]
    for name in FLAGS:
        module = str(FLAGS.find_module_defining_flag(name))
        if is_full or module.startswith(("dream_jax", sys.argv[0])):
            default = f" (default: {FLAGS[name].default})" if FLAGS[name].default else ""
            text = FLAGS[name].help.replace("\n", " ") + default
            lines += [f"  --{name}", flags.text_wrap(text, 100, " " * 6)]
    return "\n".join([*lines, "  --flagfile", "      A file of further flags, one on each line."])


def _layers(arguments: Sequence[str], within: Sequence[str] = ()) -> Iterator[list[str]]:
    """Each flag file's flags, and then the rest. A layer may overrule those before it."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--flagfile", "-flagfile", action="append", default=[])
    found, rest = parser.parse_known_args(arguments)
    for path in found.flagfile:
        if path in within:
            raise UserError(f"The flag file {path} includes itself.")
        lines = map(str.strip, files.read_text(files.as_path(path)).split("\n"))
        kept = [line for line in lines if line and not line.startswith(("#", "//"))]
        yield from _layers(kept, [*within, path])
    yield rest


def _read(arguments: Sequence[str], known_only: bool = True) -> list[str]:
    """Sets the flags from these arguments alone, and returns those that are left."""
    FLAGS.unparse_flags()
    try:
        return FLAGS([sys.argv[0], *arguments], known_only)[1:]
    except flags.UnrecognizedFlagError as error:
        known = [f"--{name}" for name in FLAGS if len(name) > 3]  # Not absl's abbreviations.
        raise unknown_name("flag", f"--{error.flagname}", known) from None
    except (flags.Error, ValueError) as error:
        raise UserError(str(error)) from None


def parse(arguments: Sequence[str]) -> list[str]:
    """Sets the flags, and returns the arguments that are none."""
    layers = list(_layers(arguments))
    everything = [each for layer in layers for each in layer]
    if any(each.startswith(("--jax_", "--nojax_")) for each in _read(everything)):
        import jax  # Only now, since some commands start without it.

        jax.config.config_with_absl()
    loaded = plugins.load(FLAGS.plugin if "plugin" in FLAGS else [])
    if "config.plugins" in FLAGS:  # Some of the other flags may be a plug-in's keys.
        plugins.named(FLAGS["config.plugins"].value or "")  # A run's flags.txt names its own.
        _define_keys(unflatten({"plugins": loaded}))
    for layer in layers:
        _read(layer)
        given = [FLAGS[name] for name in FLAGS if FLAGS[name].present]
        for flag in given:
            if flag.present > 1 and not isinstance(flag, flags.MultiFlag):
                raise UserError(f"--{flag.name} takes one value, and is given more than once.")
        dotted = (flag for flag in given if flag.name.startswith("config."))
        keys = {flag.name.removeprefix("config."): flag.value for flag in dotted}
        migrated = migrations.settings(keys)
        if migrated.keys() >= KEYS.keys() and "config" in FLAGS and "workdir" in FLAGS:
            _stored.update(migrated)
        else:
            _chosen.update(keys)
    rest = _read(everything, known_only=False)
    for callback in _callbacks:
        callback()
    return rest


def _start_logging() -> None:
    """absl's logging as usual if any of its flags is given, and otherwise none."""
    handler = absl_logging.get_absl_handler()
    if not any(flag.present for flag in FLAGS.get_flags_for_module(absl_logging)):
        absl_logging.set_verbosity(absl_logging.WARNING)
        logging.root.removeHandler(handler)
        # Orbax and TFDS narrate each move, gcsfs each retry, and asyncio each failed array.
        for name in ("absl", "gcsfs", "asyncio"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
    elif FLAGS.log_dir:
        if files.is_remote(FLAGS.log_dir):
            raise UserError("absl logs only to a disk. Give a local folder as --log_dir.")
        os.makedirs(FLAGS.log_dir, exist_ok=True)
        handler.use_absl_log_file("dream-jax")
        console.LOG.propagate = True


def _fail(message: str, status: int) -> NoReturn:
    sys.stdout.flush()
    console.LOG.error(message)
    print(message, file=sys.stderr, flush=True)
    os._exit(status)  # A normal exit would wait for the other hosts, which may never come.


def run(main: Callable[..., None], takes_arguments: bool = False) -> None:
    """If it `takes_arguments`, `main` gets those that are no flags, and all that follow `--`."""
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)

    def start(arguments: list[str]) -> None:
        if arguments and not takes_arguments:
            raise UserError(f"Unexpected argument '{arguments[0]}'. Write flags as --name=value.")
        _start_logging()
        main(*arguments)

    if asked := {"-h", "--help", "--helpshort", "--helpfull"}.intersection(sys.argv[:end]):
        print(_help("--helpfull" in asked))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may not have the data's script.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports and questions are a million objects that all stay alive. At its usual pace the
    # collector would walk them again and again, and once more at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app.run(start, flags_parser=lambda argv: parse(argv[1:end]) + argv[end + 1 :])
    except Stopped as stopped:
        sys.exit(stopped.args[0])
    except KeyboardInterrupt:
        _fail("Interrupted.", 130)
    except Exception as error:
        is_explained = isinstance(error, UserError) or files.is_io_error(error)
        cause = (str(error) or repr(error)) if is_explained else plugins.users_line(error)
        _fail(f"Error: {cause}" if cause else traceback.format_exc(), 1)
