"""What a system has trained on, directly or through another, and when that spoils a figure."""

import hashlib
from collections.abc import Sequence

from etils import epath

from dream_jax.data.overlap import Seen, letters_of
from dream_jax.data.types import Question
from dream_jax.errors import UserError
from dream_jax.storage.runs import SEEN_FILE

# Public sets repeat a few dialogues between their splits, which decides no choice.
_HARMLESS_SHARE = 0.02


class Exposure(Seen):
    """Beside dialogues' letters it may hold their hashes, and `?` if it is not the whole story."""

    @classmethod
    def read(cls, folder: epath.Path, name: str = SEEN_FILE) -> "Exposure":
        """Of predictions, a run, or a step, for which its run can answer."""
        places = [folder, folder.parent.parent] if folder.parent.name == "checkpoints" else [folder]
        path = next((x / name for x in places if (x / name).exists()), None)
        return cls(Seen.from_bytes(path.read_bytes())) if path else UNKNOWN

    def hashed(self) -> "Exposure":
        """For predictions, which people share. It has no text, and so finds no rewording."""
        return Exposure(_hash(each) if each.isalnum() else each for each in self)

    def holds(self, questions: Sequence[Question], exactly: bool = False) -> list[bool]:
        found = Seen(filter(str.isalnum, self)).holds(questions, exactly)
        return [
            x or _hash(text) in self for x, text in zip(found, letters_of(questions), strict=True)
        ]

    def flags(self, questions: Sequence[Question], exactly: bool = False) -> list[bool | None]:
        """`holds`, with None where it cannot tell."""
        return [x or (None if "?" in self else False) for x in self.holds(questions, exactly)]


UNKNOWN = Exposure("?")


def _hash(letters: str) -> str:
    return f"#{hashlib.sha256(letters.encode()).hexdigest()[:16]}"


def is_leak(copied: Sequence[bool | None]) -> bool:
    return sum(map(bool, copied)) > _HARMLESS_SHARE * len(copied)


def check_no_leak(copied: Sequence[bool | None], doing: str, who: str, cure: str) -> None:
    if is_leak(copied):
        raise UserError(
            f"{doing} needs questions that are new to the system, and {who} has trained "
            f"on the dialogues of {sum(map(bool, copied)):,} of these {len(copied):,}. {cure}"
        )
