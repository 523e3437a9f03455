"""A Cloud TPU slice, through gcloud: making it, asking after it, and installing on it."""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from absl import flags

from dream_jax.launch import remote
from dream_jax.storage import files

flags.DEFINE_string("name", None, "The slice's name.", required=True)
flags.DEFINE_string("zone", None, "Its zone.", required=True)
flags.DEFINE_string("project", None, "Its project, if not gcloud's default.")
flags.DEFINE_string("accelerator_type", "v5litepod-16", "Its generation and size.")
flags.DEFINE_string("runtime_version", None, "Its software image, if not its generation's.")
flags.DEFINE_boolean("spot", False, "Use spot capacity, which may be preempted.")
flags.DEFINE_string("source", ".", "The checkout or wheel of dream_jax to install.")
FLAGS = flags.FLAGS

_RUNTIMES = dict.fromkeys(["v2", "v3", "v4"], "tpu-ubuntu2204-base") | {
    "v5litepod": "v2-alpha-tpuv5-lite",
    "v5p": "v2-alpha-tpuv5",
    "v6e": "v2-alpha-tpuv6e",
}
# The image's Python may be older than we need, so uv supplies one.
_INSTALL = (
    "python3 -m pip install --quiet --user uv && "
    "python3 -m uv venv --clear --python 3.12 dream-jax-venv && "
    "python3 -m uv pip install --python dream-jax-venv --constraint dream-jax-pins.txt {}"
)


def _gcloud(verb: str, *arguments: str) -> list[str]:
    place = [f"--zone={FLAGS.zone}", *[f"--project={FLAGS.project}"] * bool(FLAGS.project)]
    return ["gcloud", "compute", "tpus", "tpu-vm", verb, *arguments, *place]


def ssh_command(script: str, worker: str = "all") -> list[str]:
    return _gcloud("ssh", FLAGS.name, f"--worker={worker}", f"--command={script}")


def create_command() -> list[str]:
    version = FLAGS.runtime_version or _RUNTIMES.get(FLAGS.accelerator_type.partition("-")[0])
    if not version:
        sys.exit(f"Error: no image is known for {FLAGS.accelerator_type}. Give --runtime_version.")
    size = f"--accelerator-type={FLAGS.accelerator_type}", f"--version={version}"
    return _gcloud("create", FLAGS.name, *size, *["--spot"] * FLAGS.spot)


def delete() -> None:
    remote.check_call(_gcloud("delete", FLAGS.name, "--quiet"))


def describe(field: str) -> str:
    """Empty if the service gives no answer."""
    command = _gcloud("describe", FLAGS.name, f"--format=value({field})")
    status, value = remote.call(command, capture=True)
    return "" if status else value


def _kept_folder() -> Path:
    return Path(files.cache_folder("tpu"), FLAGS.project or "default", FLAGS.zone, FLAGS.name)


def keep_source(replace: bool) -> None:
    """Sets the wheel and its pins aside, so that a new slice gets the code that the old one had."""
    kept, source = _kept_folder(), Path(FLAGS.source).resolve()
    if kept.exists() and not replace:
        return
    is_wheel = source.suffix == ".whl"
    if not (source if is_wheel else source / "pyproject.toml").is_file():
        sys.exit(f"Error: {source} is no checkout or wheel of dream_jax. Name one with --source.")
    pins = (source.parent if is_wheel else source) / "requirements.txt"
    if not pins.exists():
        print(f"Warning: there is no {pins}, so versions are not pinned.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        if is_wheel:
            shutil.copy(source, folder)
        else:
            pip = [sys.executable, "-m", "pip"]
            remote.check_call([*pip, "wheel", "--no-deps", "-qw", folder, str(source)])
        Path(folder, "dream-jax-pins.txt").write_bytes(pins.read_bytes() if pins.exists() else b"")
        if not FLAGS.dry_run:
            shutil.rmtree(kept, ignore_errors=True)
            shutil.copytree(folder, kept)


def add_key_to_agent() -> None:
    """gcloud will not copy to several workers while a running agent lacks its key."""
    key = Path.home() / ".ssh/google_compute_engine"
    has_both = "SSH_AUTH_SOCK" in os.environ and key.exists()
    if has_both and remote.call(["ssh-add", "-T", f"{key}.pub"])[0]:
        remote.check_call(["ssh-add", str(key)])


def install() -> None:
    kept = _kept_folder()
    wheel = next(kept.glob("*.whl"), kept / "dream_jax.whl")  # A dry run builds none.
    copied = str(wheel), str(kept / "dream-jax-pins.txt")
    remote.check_call(_gcloud("scp", *copied, f"{FLAGS.name}:", "--worker=all"))
    remote.check_call(ssh_command(_INSTALL.format(shlex.quote(f"./{wheel.name}[tpu]"))))
