import pytest
from hypothesis import given
from hypothesis import strategies as st

from dream_jax.data.speakers import parse_turns, target_speaker
from dream_jax.data.types import Turn
from dream_jax.data.words import turn_words, words

SMALL = [
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen"),
    *("eighteen", "nineteen"),
]
TENS = ["", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]


def spell(n):
    for size, name in ((10**6, "million"), (1000, "thousand"), (100, "hundred")):
        if n >= size:
            joint = " and " if n % size < 100 else " "
            return f"{spell(n // size)} {name}" + (joint + spell(n % size) if n % size else "")
    return SMALL[n] if n < 20 else TENS[n // 10] + (f"-{SMALL[n % 10]}" if n % 10 else "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't go, Mr. O'Neil!", "don t go mr o neil"),
        ("Salt and pepper with the fourth month", "salt and pepper with the 4 month"),
        ("On the 21st, or the twenty-first", "on the 21 or the 21"),
        ("$1,088, or 12.50", "1088 or 12.50"),
        ("a hundred and five, 2 thousand", "105 2000"),
        ("one and two", "1 and 2"),
        ("a quarter past seven", "7:15"),
        ("quarter to one", "12:45"),
        ("half past six in the evening", "18:30 in the evening"),
        ("five past seven", "7:05"),
        ("ten to nine", "8:50"),
        ("seven oh five", "7:05"),
        ("at seven forty-five", "at 7:45"),
        ("At 07:05.", "at 7:05"),
        ("7 p.m., 7pm, 7:00 PM, 7.00 pm", "19:00 19:00 19:00 19:00"),
        ("12 a.m. and 12 p.m.", "0:00 and 12:00"),
        ("nine o'clock", "9:00"),
        ("from five to eight", "from 5 to 8"),
        ("five to ten minutes", "5 to 10 minutes"),
        ("room 7 among them", "room 7 among them"),
        ("Café 北京 नमस्ते", "café 北 京 नमस्ते"),
    ],
)
def test_words(text, expected):
    assert words(text) == expected.split()


@given(st.integers(0, 999_999_999))
def test_any_spelled_number_becomes_its_digits(n):
    assert words(f"It is {spell(n)}.") == ["it", "is", str(n)]


@given(st.integers(1, 11), st.integers(10, 59))
def test_spoken_and_written_times_agree(hour, minutes):
    spoken = words(f"{spell(hour)} {spell(minutes)} p.m.")
    assert spoken == words(f"{hour + 12}:{minutes}") == [f"{hour + 12}:{minutes}"]


PIECES = ["one", "twenty", "a", "hundred", "thousand", "and", "to", "past", "pm", "7", "0", "٣"]


@given(st.lists(st.sampled_from([*PIECES, " ", " ", "-", ":", ".", ","]) | st.text(max_size=2)))
def test_any_text_gives_words_with_no_spaces(pieces):
    assert all(word.split() == [word] for word in words("".join(pieces)))


def test_a_question_answered_with_no_is_removed():
    turns = parse_turns(["M: Hello. Did Mr. Li call?", "W: No, I did. Is it bad?", "M: No idea."])
    assert turn_words(turns) == [
        ["m", "hello"],
        ["w", "no", "i", "did", "is", "it", "bad"],
        ["m", "no", "idea"],
    ]
    assert turn_words(turns, name_speakers=True)[1][:3] == ["w", "no", "woman"]


@pytest.mark.parametrize(
    ("lines", "speakers"),
    [
        (["M: At 10:40.", "w:Fine"], ["M", "W"]),
        (
            ["HOTEL CLERK\uff1a Hi", "Mrs. Smith: Hello", "W1: Yes"],
            ["HOTEL CLERK", "Mrs. Smith", "W1"],
        ),
        (
            ["M: When?", "At 10:40 sharp.", "Here is the plan: go.", "See http://a.b"],
            ["M", "", "", ""],
        ),
        (["Warning: the floor is wet.", "Thanks."], ["", ""]),
        (["Well, listen: no."], [""]),
        (["小王\uff1a你好", "小李\uff1a再见"], ["小王", "小李"]),
    ],
)
def test_speaker_labels(lines, speakers):
    assert [turn.speaker for turn in parse_turns(lines)] == speakers


@given(st.lists(st.text("aM 1:,\uff1a", min_size=1).map(str.strip), min_size=1))
def test_parsing_turns_loses_no_text(lines):
    def letters(text):
        return "".join(text.lower().replace("\uff1a", ":").split())

    assert [letters(str(turn)) for turn in parse_turns(lines)] == list(map(letters, lines))


@pytest.mark.parametrize(
    ("question", "speakers", "target"),
    [
        ("What's the woman's job?", "M W", "W"),
        ("Where is she?", "M F", "F"),
        ("Where is his car?", "Man Woman", "Man"),
        ("What does the man tell the woman?", "M W", None),
        ("What does the man tell the woman?", "Man Woman", None),
        ("Where are they?", "M W", None),
        ("What does the woman say?", "W F", None),
        ("Why is Dave late?", "Dave Ann", "Dave"),
        ("What does Dave tell Ann?", "Dave Ann", None),
        ("Is Anna late?", "Dave Ann", None),
        ("A ticket for a child costs?", "A B", None),
        ("What does A want?", "A B", "A"),
        ("What happens at 3 P.M.?", "M W", None),
        ("小王说什么", "小王 小李", "小王"),
    ],
)
def test_target_speaker(question, speakers, target):
    assert target_speaker(question, [Turn(name, "") for name in speakers.split()]) == target
