"""Another tool's answers."""

import json
import math

import pytest

from dream_jax import UserError, load_questions
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.imported import read_answers
from dream_jax.evaluation.predictions import Predictions
from dream_jax.workflows.runner import Split, score_file
from tests import helpers

ASKED = helpers.questions(["M: Hi."], ("Q?", "x", "y", "z"), ("R?", "Yes", "No"), name="12")
HEADER = "dialogue_id,question_index,prediction\n"


def lines(field, *values):
    rows = [{"dialogue_id": 12, "question_index": n, field: x} for n, x in enumerate(values)]
    return "\n".join(map(json.dumps, rows[::-1]))


def harness(*results):
    """Lines as --log_samples writes them, of which only the second is right."""
    samples = [
        {
            "doc_id": n,
            "doc": {"question": each.text, "choices": each.options, "answer": 0},
            "arguments": {
                f"gen_args_{k}": {"arg_0": "Q", "arg_1": x} for k, x in enumerate(each.options)
            },
            "filtered_resps": [own] if isinstance(own, str) else [[str(x), "False"] for x in own],
            "exact_match" if isinstance(own, str) else "acc": float(n),
        }
        for n, (each, own) in enumerate(zip(ASKED, results, strict=True))
    ]
    return "\n".join(map(json.dumps, samples[::-1]))


def read(text, folder, asked=ASKED, name="theirs.txt"):
    (folder / name).write_text(text)
    answers, about = read_answers(folder / name, asked, "dev")
    return [None if n in about["blank"] else x.prediction for n, x in enumerate(answers)], about


def scored(text, folder, asked=ASKED):
    (folder / "theirs.txt").write_text(text)
    return score_file(folder / "theirs.txt", Split("test", None, asked))


@pytest.mark.parametrize(
    "text",
    [
        lines("scores", [-3, -2, -1], [5, 4.5]),
        lines("scores", [1e-12, 0, 1e-9], [1e-20, 1e-21]),
        lines("prediction", 2, 0),
        lines("prediction", "C", "a"),
        lines("prediction", "z", "yes"),
        "[" + lines("prediction", 2, 0).replace("\n", ",\n") + "]",
        "\ufeffDialogue_ID;question_index;prediction\r\n12.0;1;0.0\r\n;;\r\n12.0;0;2.0\r\n",
        ',dialogue_id,question_index,scores,prediction\n0,12,0,"[1, 2, 3]",2\n1,12,1,[2. 1.],0\n',
        lines("scores", [-math.inf, -50, -40], [0, -math.inf]),
        "C\nA",
        'Answer\r\n"z"\r\nYes.\r\n\r\n',
        "[2, 0]",
        ",pred,label,question\n0,C,0,Q?\n1,A,0,Question: R?\n",
    ],
)
def test_every_form_gives_the_same_answers_and_can_vote(text, tmp_path):
    scored(text, tmp_path).write(tmp_path / "out")
    result = Predictions.read(tmp_path / "out")
    assert [row.prediction for row in result.rows] == [2, 0]
    assert (result.name, result.has_probabilities) == ("theirs", "scores" in text)
    assert ensemble([result, result], "vote").metrics["accuracy"] == 0.5


def test_probabilities_stay_what_they_were(tmp_path):
    result = scored(lines("scores", [0.2, 0.1, 0.7], [1, 0]), tmp_path)
    assert result.probabilities(result.rows[0]) == pytest.approx([0.2, 0.1, 0.7])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "12,0,1", "lacks 1 of the 2 questions: 'dialogue_id 12, question_index 1"),
        (HEADER + "12,0,1\n12,0,1", "line 3: dialogue_id 12, question_index 0 stands twice"),
        (HEADER + "12,1,1\n12,2,1", "line 3: the data has no dialogue_id 12, question_index 2"),
        (HEADER + "12,0,1\n12,1,2", "line 3: 'answer' is '2', which names none of 2 options"),
        ("dialogue_id,question_index,scores\n12,0,1,2,3", "put quotes around any text"),
        ("id,prediction\n12,1", "has 1 answers for 2 questions"),
        ("id,prediction\n2,1\n1,1", "no column 'id' to match the rows by"),
        ("guess,by\n1,a\n1,a", "has 3 answers for 2"),
        ("prediction,label\nC,A\nA,B", "line 3: its 'label' does not fit dialogue 12, question 2"),
        ("prediction,question\nC,R?\nA,Q?", "line 2: its 'question' does not fit"),
        ("prediction,options\nC,A) y B) x C) z\nA,", "line 2: its 'options' does not fit"),
        ("prediction,context\nC,M: Hi.\nA,W: No.", "line 3: its 'context' does not fit"),
        ("prediction,split\nC,test\nA,test", "line 2: its 'split' does not fit"),
        (harness([-3, -2, -1], [-1, -2]).replace('"acc": 0', '"acc": 1'), "its 'verdict' does not"),
        (lines("scores", [-math.inf] * 3, [1, 2]), "the highest is finite"),
        (lines("scores", [1, 2], [1, 2]), "line 2: scores must be 3 numbers"),
        (lines("scores", [1, 2, float("nan")], [1, 2]), "3 numbers"),
        (lines("scores", [1, 2, 3], [1, 2]).replace("}", ', "prediction": 0}'), "highest score"),
        (lines("prediction", 2, 0)[:-1], "line 2, is not JSON"),
        ("", "has 0 answers for 2"),
    ],
)
def test_a_fault_is_named(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(text, tmp_path)


def test_options_that_are_numbers_are_not_guessed_at(tmp_path):
    asked = helpers.questions(["M: Hi."], ("How many?", "1", "2", "3"), name="12")
    with pytest.raises(UserError, match="fit both the options' text and indices from 0"):
        scored(HEADER + "12,0,1", tmp_path, asked)
    assert scored(lines("prediction", 1), tmp_path, asked).rows[0].prediction == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEADER + "12,0,1\n12,1,", [1, None]),
        ("\nB\n", [None, 1]),
        ('prediction\nB\n""\n', [1, None]),
        (lines("scores", None, [1, 2]), [None, 1]),
        (harness([-3, -2, -1], [-1, -2]), [2, 0]),
        (harness([-3, -1, -1], [-2, -2]), [1, 0]),
        (harness("[invalid]", "A"), [None, 0]),
    ],
)
def test_blanks_and_the_harness(text, expected, tmp_path):
    assert read(text, tmp_path)[0] == expected


def test_a_prediction_is_cleaned_as_its_option_was(tmp_path):
    asked = helpers.questions(["M: Hi."], ("Q?", "No", "It\u2019s  late."))
    assert read("It\u2019s  late.", tmp_path, asked)[0] == [1]


def test_the_datas_id_column_is_matched_or_refused(tmp_path):
    (tmp_path / "a.csv").write_text("id,dialogue,question,A,B\n2,M: Tea?,Q,a,b\n1,M: Bus?,R,c,d")
    asked = load_questions(tmp_path / "a.csv")
    with pytest.raises(UserError, match="rename it 'id'"):
        read(HEADER + "1,0,B\n2,0,A", tmp_path, asked)
    assert read(HEADER.replace("dialogue_", "") + "1,0,B\n2,0,A", tmp_path, asked)[0] == [0, 1]


@pytest.mark.parametrize("logits", [False, True])
def test_our_own_scores_are_logits_only_if_they_were(logits, tmp_path):
    result = scored(lines("scores", [3, 2, 1], [2, 0]), tmp_path)
    result.metrics["logits"] = logits
    result.write(tmp_path / "out")
    ours = tmp_path / "out/predictions.jsonl"
    assert read_answers(ours, ASKED)[1]["logits"] == logits
    assert not read(ours.read_text(), tmp_path, name="predictions.jsonl")[1]["logits"]


def test_a_blank_counts_as_wrong_however_often_it_is_imported(tmp_path):
    scored("A\n\n", tmp_path).write(tmp_path / "out")
    again = score_file(tmp_path / "out/predictions.jsonl", Split("test", None, ASKED))
    assert (again.metrics["accuracy"], again.metrics["blank"]) == (0.5, 1)
