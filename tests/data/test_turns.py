"""However a dialogue was saved, it gives the same turns and target."""

import json

import numpy as np
import pytest

from dream_jax import Question, UserError

TURNS = ["Alice: Tea at 10:30?", 'Bob: It\'s "milk", please.', "Carol: Me too.", "Bob: Thanks."]


def read(dialogue, question="What does Bob want?"):
    return Question.from_text(dialogue, question, ["a", "b"])


def turns(dialogue):
    return list(map(str, read(dialogue).dialogue.turns))


def stamped(pattern):
    return [pattern.format(*turn.split(": ", 1), n=n) for n, turn in enumerate(TURNS, start=1)]


@pytest.mark.parametrize(
    "dialogue",
    [
        repr(TURNS),
        json.dumps(TURNS, indent=1),
        json.dumps(TURNS).replace('["', "[\u201c").replace("'", "\u2019"),
        f"\x1b[32m{TURNS!r}\x1b[0m\0",
        [dict(zip(("Speaker", "text"), turn.split(": ", 1), strict=True)) for turn in TURNS],
        [dict(zip(("role", "content"), turn.split(": ", 1), strict=True)) for turn in TURNS],
        " ".join(stamped("[00:0{n}] {}: {}")),
        str(np.array(TURNS, object)),
        *(gap.join(TURNS) for gap in (" ", " | ", "\\n", "<br>")),
        [" ".join(TURNS)],
        ["\r\n".join(TURNS)],
        ["\n".join(TURNS[:2]), "Carol: Me\ntoo.\n\n" + TURNS[3]],
        ["\n".join(stamped("[00:0{n}] {}: {}"))],
        *map(
            stamped,
            [
                "{n}. {}: {}",
                "({n}) {}: {}",
                "{n}\t{}: {}",
                "- **{}:** {}",
                "<b>{}</b>: {}",
                "[00:0{n}:15] {}: {}",
                "10:0{n} AM {}: {}",
                "{n}. 00:0{n}:15.250 {}: {}",
                "12.03.2021, 10:0{n} - {}: {}",
                "[2021-03-12 10:0{n}] {}: {}",
                "{} (00:0{n}): {}",
            ],
        ),
    ],
)
def test_saved_forms(dialogue):
    assert turns(dialogue) == TURNS and read(dialogue).target == "Bob"


@pytest.mark.parametrize(
    ("dialogue", "expected"),
    [
        ("m : is it open ? f : no m : oh .", ["M: is it open ?", "F: no", "M: oh ."]),
        (
            "M: Ask the man: he knows. W: Plan B: no.",
            ["M: Ask the man: he knows.", "W: Plan B: no."],
        ),
        ("W: In Rome M: Oh. M: Why?", ["W: In Rome", "M: Oh.", "M: Why?"]),
        ("Al: Hi. Quiz Show Host: Go! Al: No.", ["Al: Hi.", "Quiz Show Host: Go!", "Al: No."]),
        ("A: hi B: hello A: bye", ["A: hi", "B: hello", "A: bye"]),
        ("Speaker 1: Hi. Speaker 2: Bye.", ["Speaker 1: Hi.", "Speaker 2: Bye."]),
        ("Ann: Hi. Mr. Lee: Bye.", ["Ann: Hi.", "Mr. Lee: Bye."]),
        ("男\uff1a你好。女\uff1a再见。", ["男: 你好。", "女: 再见。"]),
        (["1. Ann: Tea?", "2. Bob: No."], ["Ann: Tea?", "Bob: No."]),
        (["Ann: Tea?\nBob: No."], ["Ann: Tea?", "Bob: No."]),
    ],
)
def test_short_dialogues(dialogue, expected):
    assert turns(dialogue) == expected


@pytest.mark.parametrize(
    "items",
    [
        ["M: I read the sign. Danger: keep out."],
        ["Ann: One rule. Remember: be early. See http://a.b at 10:30."],
        ["The sign was plain. Ann: no. Bob: yes."],
        ["M: I will buy\nEggs: two", "W: Fine."],
        ["Ann: I like the\nfollowing plan: go.\nP.S.: soon", "Bob: Fine."],
        ["A first\nparagraph.", "A second.\nMoral: none.", "A third.", "A fourth."],
        ["9:00 Breakfast: in the hall", "10:00 Talks: upstairs"],
        ["Try these.", "1. Sleep: get more", "2. Food: eat less"],
        ["5 Tips: how to sleep"],
        ["Baking Bread: " + "Knead it well. " * 20 + "Drawbacks: it is slow."],
        ["[Phone rings] Hello?", "[Laughs]"],
    ],
)
def test_what_only_looks_like_turns_stays_whole(items):
    assert turns(items) == [" ".join(item.split()) for item in items]


@pytest.mark.parametrize("turn", [{"text": "Hi."}, {"speaker": "Lee, Ann", "text": "Hi."}])
def test_a_turn_whose_speaker_would_be_lost_is_refused(turn):
    with pytest.raises(UserError, match="speaker"):
        read([turn])


@pytest.mark.parametrize(
    "text", [repr(TURNS)[:-9], "['M: a' ... 'W: b']", "[{'text': 'Hi'}]", f"<b>{TURNS}</b>"]
)
def test_a_damaged_list_is_refused(text):
    with pytest.raises(UserError, match="looks like a list saved as text"):
        read(text)


@pytest.mark.parametrize(
    ("question", "target"),
    [
        ("What does Bob want in his cup?", "Bob"),
        ("In his cup, what does Bob want?", "Bob"),
        ("Why does Mrs. Lee say that she is late?", "Mrs. Lee"),
        ("What does he think of Bob?", "M"),
        ("What does the woman give Bob for his tea?", "W"),
        ("What does Bob give Mrs. Lee for her tea?", None),
        ("What does Tom want in his cup?", "M"),
    ],
)
def test_a_name_and_a_pronoun(question, target):
    assert read(["M: Tea?", "W: Yes.", "Bob: No.", "Mrs. Lee: No."], question).target == target


def test_a_speaker_keeps_its_own_capitals():
    names = ["CEO", "O'Brien", "McKay", "eBay", "ana", "ANA", "man", "MAN"]
    speakers = [turn.speaker for turn in read([f"{name}: Hi." for name in names]).dialogue.turns]
    assert speakers == [*names[:4], "Ana", "Ana", "Man", "Man"]
