"""Tables and plots, which people edit. One is ours to replace only while it is what we wrote.

A hidden file beside it, its stamp, holds its hash.
"""

import hashlib

from etils import epath

from dream_jax.errors import UserError
from dream_jax.storage import files


def stamp(path: epath.Path) -> epath.Path:
    return path.with_name(f".{path.name}.sha256")


def check(path: epath.Path) -> None:
    if path.exists() and not (
        stamp(path).exists() and files.sha256(path) in stamp(path).read_text()
    ):
        raise UserError(
            f"{path} has been edited, or is not ours, so it will not be replaced. Move it, or "
            "name another place."
        )


def write(path: epath.Path, content: bytes) -> None:
    """Call `check` before the work, too."""
    if stamp(path).exists():
        check(path)
    # The stamp goes first and keeps the earlier hash, in case a kill or a full disk comes between.
    earlier = files.sha256(path) if path.exists() else ""
    files.write_text(stamp(path), f"{hashlib.sha256(content).hexdigest()} {earlier}")
    files.write_bytes(path, content)
