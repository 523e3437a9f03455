"""The one exception that commands report without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A problem that the user can fix. The message names the cause and the cure."""


class DamagedError(UserError):
    """A file that we wrote is missing or corrupt, so an earlier checkpoint may stand in."""


class DivergedError(UserError):
    """A loss or a score is not finite. Other settings may still train, so a sweep goes on."""


class Stopped(KeyboardInterrupt):
    """A signal has stopped a run, which has saved. Its argument is the usual exit status."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UserError:
    """An error that suggests the nearest known names, or lists them all if they are few."""
    known, last_part = sorted(known), name.lstrip("-").rpartition(".")[2]
    nearest = [each for each in known if each.endswith(f".{last_part}")]
    nearest = nearest or difflib.get_close_matches(name, known, n=1)
    if not nearest and len(known) > 30:
        nearest = difflib.get_close_matches(name, known, n=3, cutoff=0)
    listed = " or ".join(f"'{each}'" for each in nearest)
    hint = f"Did you mean {listed}?" if nearest else f"Choose from: {', '.join(known)}."
    return UserError(f"Unknown {kind} '{name}'. {hint}")
