"""What a system has trained on, directly or through another, and when that spoils a figure."""

from collections.abc import Sequence

from etils import epath

from dream_jax.data.overlap import Seen
from dream_jax.data.types import Question
from dream_jax.errors import UserError
from dream_jax.storage.runs import SEEN_FILE

# Public sets repeat a few dialogues between their splits, which decides no choice.
_HARMLESS_SHARE = 0.02


class Exposure(Seen):
    """It also holds `?` if it is not the whole story."""

    @classmethod
    def read(cls, folder: epath.Path, name: str = SEEN_FILE) -> "Exposure":
        """Of predictions, a run, or a step, for which its run can answer."""
        places = [folder, folder.parent.parent] if folder.parent.name == "checkpoints" else [folder]
        path = next((x / name for x in places if (x / name).exists()), None)
        return cls(Seen.from_bytes(path.read_bytes())) if path else UNKNOWN

    def flags(self, questions: Sequence[Question], exactly: bool = False) -> list[bool | None]:
        """`holds`, with None where it cannot tell."""
        return [x or (None if "?" in self else False) for x in self.holds(questions, exactly)]


UNKNOWN = Exposure("?")


def is_leak(copied: Sequence[bool | None]) -> bool:
    return sum(map(bool, copied)) > _HARMLESS_SHARE * len(copied)


def check_no_leak(copied: Sequence[bool | None], doing: str, who: str, cure: str) -> None:
    if is_leak(copied):
        raise UserError(
            f"{doing} needs questions that are new to the system, and {who} has trained "
            f"on the dialogues of {sum(map(bool, copied)):,} of these {len(copied):,}. {cure}"
        )
