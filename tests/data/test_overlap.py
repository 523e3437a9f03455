import dataclasses
import gzip
import json
import random
import string

import pytest

import dream_jax
from dream_jax.data import overlap as module
from dream_jax.data.overlap import Seen, find_overlap
from dream_jax.data.sources import SPLITS
from dream_jax.data.speakers import parse_turns
from dream_jax.data.types import Dialogue, Question, Turn
from dream_jax.errors import UserError
from dream_jax.workflows.overlap_report import overlap
from tests import helpers


def dialogue(*lines, name="d"):
    return Dialogue(name, parse_turns(lines))


class Writer:
    """Makes up dialogues from words whose frequencies follow Zipf's law, as real ones do."""

    def __init__(self, letters=string.ascii_lowercase, longest=7, space=" "):
        self.rng, self.space = random.Random(0), space
        lengths = (self.rng.randint(1, longest) for _ in range(3000))
        words = ["".join(self.rng.choices(letters, k=n)) for n in lengths]
        self.pool = self.rng.choices(words, [1 / (n + 3) for n in range(len(words))], k=50_000)

    def line(self, words):
        return self.space.join(self.rng.choices(self.pool, k=words))

    def new(self, count):
        sizes = (self.rng.randint(2, 10) for _ in range(count))
        return [dialogue(*(f"{'MW'[n % 2]}: {self.line(14)}" for n in range(s))) for s in sizes]


def reworded(original, share, pool, rng):
    """That share of the words is replaced, dropped or given a neighbour, and the labels change."""

    def edited(word):
        other = rng.choice(pool)
        return rng.choice([other, "", f"{word} {other}"]) if rng.random() < share else word

    texts = (" ".join(map(edited, turn.text.split())) for turn in original.turns)
    return Dialogue(original.id, tuple(Turn("Ann", text) for text in texts))


def pairs(dialogues, others):
    return {match.dialogue: match.other for match in find_overlap(dialogues, others)}


@pytest.mark.parametrize(("share", "least"), [(0.2, 200), (0.3, 195)])
def test_planted_rewordings_are_found_with_no_false_alarm(share, least):
    writer = Writer()
    theirs, unrelated = writer.new(1000), writer.new(500)
    planted = {reworded(each, share, writer.pool, writer.rng): each for each in theirs[:200]}
    found = pairs([*planted, *unrelated], theirs)
    assert found.items() <= planted.items()
    assert len(found) >= least


def test_rewordings_of_real_dialogues_are_found(real_data):
    questions = dream_jax.load_questions(real_data / "dream", "train")
    theirs, rng = list(dict.fromkeys(each.dialogue for each in questions)), random.Random(0)
    pool = [word for each in theirs for turn in each.turns for word in turn.text.split()]
    for share, least in ((0.1, 490), (0.2, 460), (0.3, 430)):
        planted = {reworded(each, share, pool, rng): each for each in theirs[:500]}
        assert len(pairs(planted, theirs).items() & planted.items()) >= least


@pytest.mark.parametrize(
    "lines",
    [
        ["Ann: I DON'T KNOW THE WAY TO THE CAFÉ", "Bob: TURN LEFT AT 10:30"],
        ["I don \u2019 t know theway to the café .", "Turn left , at 10 : 30 !"],
        ["M: I don't know the way to the café. W: Turn left at 10:30."],
        [
            "#Person1#: I dont know",
            "#Person1#: the way to the café",
            "#Person2#: turn left at 1030",
        ],
        ["M\uff1a\uff29 don't know the way to the café.", "W\uff1aTurn left at \uff110:30."],
    ],
)
def test_case_spacing_punctuation_and_labels_do_not_count(lines):
    original = dialogue("M: I don't know the way to the café.", "W: Turn left at 10:30.")
    (match,) = find_overlap([dialogue(*lines)], [dialogue("M: Hi."), original])
    assert match.exact and match.other is original


def test_short_texts_recur_only_whole():
    long = dialogue("M: Good morning. Can I help you?", "W: " + Writer().line(60))
    short, phrase, empty = dialogue("M: Hi."), dialogue("Can I help you?"), dialogue("...")
    assert list(pairs([short, phrase, empty], [long, dialogue("hi"), dialogue("?")])) == [short]
    assert not pairs([long], [short]) and not pairs([], [long]) and not pairs([long], [])


def test_a_script_without_spaces():
    writer = Writer([chr(0x4E00 + n) for n in range(2000)], longest=2, space="")
    theirs = writer.new(100)
    # Every eighth character is lost.
    texts = ("".join(turn.text for turn in each.turns) for each in theirs[:50])
    planted = [dialogue("".join(c for n, c in enumerate(text) if n % 8)) for text in texts]
    assert pairs(planted + writer.new(50), theirs) == dict(zip(planted, theirs, strict=False))


def test_a_dialogue_is_found_inside_a_long_passage_and_the_reverse():
    writer = Writer()
    inside, outside = writer.new(200), writer.new(200)
    book = Dialogue("book", tuple(turn for each in inside for turn in each.turns))
    assert list(pairs(inside + outside, [book])) == inside
    assert pairs([book], [*outside, inside[77]]) == {book: inside[77]}


def test_boilerplate_is_no_overlap_and_hides_none():
    writer = Writer()
    notice = Turn("", writer.line(200))
    theirs, unrelated = (
        [dataclasses.replace(each, turns=(notice, *each.turns)) for each in some if each.turns[2:]]
        for some in (writer.new(200), writer.new(200))
    )
    copy = dataclasses.replace(theirs[-1], turns=theirs[-1].turns[:-1])
    assert pairs([copy, *unrelated], theirs) == {copy: theirs[-1]}


@pytest.mark.parametrize(
    ("passages", "copies", "share"), [(8, 12, 0.1), (8, 12, 0.3), (2, 48, 0.2), (1, 96, 0.3)]
)
def test_copies_are_found_however_often_a_passage_recurs(passages, copies, share):
    writer = Writer()
    originals = [dialogue(writer.line(80)) for _ in range(passages)]
    ours = [reworded(each, share, writer.pool, writer.rng) for each in originals * copies]
    alone = [each for each in ours if pairs([each], originals)]
    assert len(alone) >= 94
    assert set(alone) <= set(pairs(ours + writer.new(20), originals + writer.new(100))) <= set(ours)
    assert list(pairs(originals + writer.new(100), ours + writer.new(20))) == originals


def test_a_passage_that_recurs_with_other_endings_is_found():
    writer = Writer()
    passages = [writer.line(80) for _ in range(8)] * 12
    ours, theirs = ([dialogue(each, writer.line(20)) for each in passages] for _ in range(2))
    assert list(pairs(ours, theirs + writer.new(100))) == ours


def test_near_copies_all_recur_and_are_not_compared_each_with_each(monkeypatch):
    writer, calls, pieces = Writer(), [], module._pieces
    original = dialogue(writer.line(100))
    copies = [reworded(original, 0.04, writer.pool, writer.rng) for _ in range(1000)]
    monkeypatch.setattr(module, "_pieces", lambda text: calls.append(1) or pieces(text))
    assert len(find_overlap(copies[:500], copies[500:])) == 500
    assert len(calls) < 6 * len(copies)


def asked(dialogues):
    return [Question(each, 0, "?", ("a", "b"), 0, None) for each in dialogues]


def test_a_record_finds_copies_and_rewordings_and_holds_no_text():
    writer = Writer()
    notice = Turn("", writer.line(40))
    theirs = [Dialogue("", (notice, *each.turns)) for each in writer.new(200)]
    theirs += [dialogue("M: Hi."), dialogue(writer.line(1500))]
    ours = [reworded(each, 0.15, writer.pool, writer.rng) for each in theirs[:60] + theirs[-1:]]
    copies = [theirs[70], dialogue("W: Hi!")]
    others = [dialogue("M: Ho."), *(Dialogue("", (notice, *x.turns)) for x in writer.new(60))]
    stored = Seen(Seen.of(asked(theirs[100:])) | Seen.of(asked(theirs[:100])) | {"?"}).to_bytes()
    record, questions = Seen.from_bytes(stored), asked(ours + copies + others)
    assert record.holds(questions) == [True] * 63 + [False] * 61
    assert record.holds(questions, exactly=True) == [False] * 61 + [True] * 2 + [False] * 61
    assert not any(Seen().holds(questions)) and not Seen.of([])
    held = gzip.decompress(stored).decode().lower()
    assert not any(text[:12] in held for text in module.letters_of(asked(theirs[:-2])))
    with pytest.raises(UserError, match="damaged"):
        Seen.from_bytes(stored[:-9])


def test_stored_records_stay_comparable():
    assert Seen.of(asked([dialogue("M: The ferry sank.")])) == {
        "c410c6d6131a28c0 12 mD0YHTrkw8DR857m"
    }


def test_dreams_recurring_questions(real_data):
    train, dev, test = (dream_jax.load_questions(real_data / "dream", x) for x in SPLITS)
    searches = (dev, train), (test, train), (test, dev), (train, dev + test)
    counts = [len(each) - len(module.without_recurring(each, other)) for each, other in searches]
    assert counts == [134, 136, 27, 271]
    assert [sum(Seen.of(train).holds(each)) for each in (dev, test)] == [123, 130]


def test_the_command_shows_pairs_writes_ids_and_spares_other_files(sample, tmp_path):
    dev = dream_jax.load_questions("sample", "dev")
    leaked = dev[0].dialogue
    part = dataclasses.replace(dev[0], dialogue=Dialogue("part", leaked.turns[1:]))
    helpers.write_dream(tmp_path / "train.json", [*sample, part])
    dev_file = helpers.write_dream(tmp_path / "dev.json", dev)
    flags = ["overlap", f"--data={tmp_path}", f"--against={tmp_path}"]
    output = helpers.command(*flags, f"--output={tmp_path}/found.json")
    assert f"{leaked.id} and part (train)" in output and str(leaked.turns[1])[:30] in output
    assert json.loads((tmp_path / "found.json").read_text())["dialogue_ids"] == [leaked.id]
    assert "not be replaced" in helpers.command(*flags, f"--output={dev_file}", succeeds=False)

    assert overlap(tmp_path, "train", dev_file)["dialogue_ids"] == ["part"]
    assert overlap(dev_file, "dev", "sample", "train")["dialogue_ids"] == []
    assert overlap(dev_file, "dev", "sample")["recurring_questions"] == len(dev)
    dev_file.unlink()
    with pytest.raises(UserError, match="no split but train"):
        overlap(tmp_path, "train", tmp_path)
