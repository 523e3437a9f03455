"""Another tool's answers."""

import json

import pytest

from dream_jax import UserError
from dream_jax.evaluation.ensemble import ensemble
from dream_jax.evaluation.predictions import Predictions
from dream_jax.workflows.runner import Split, score_file
from tests import helpers

ASKED = helpers.questions(["M: Hi."], ("Q?", "x", "y", "z"), ("R?", "Yes", "No"), name="12")
HEADER = "dialogue_id,question_index,prediction\n"


def lines(field, *values):
    rows = [{"dialogue_id": 12, "question_index": n, field: x} for n, x in enumerate(values)]
    return "\n".join(map(json.dumps, rows[::-1]))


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
        (HEADER + "12,0,0\n12,1,2", "line 3: 'answer' is '2', which names none of 2 options"),
        (HEADER + "12,0,1\n12,1,", "line 3: the prediction is missing"),
        ("dialogue_id,question_index,scores\n12,0,1,2,3", "put quotes around any text"),
        ("id,prediction\n12,1", "line 2: each row needs dialogue_id"),
        (lines("scores", [1, 2], [1, 2]), "line 2: scores must be 3 finite numbers"),
        (lines("scores", [1, 2, float("nan")], [1, 2]), "3 finite numbers"),
        (lines("scores", [1, 2, 3], [1, 2]).replace("}", ', "prediction": 0}'), "highest score"),
        (lines("prediction", 2, 0)[:-1], "line 2, is not JSON"),
        ("", "lacks 2 of the 2"),
    ],
)
def test_a_fault_is_named(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        scored(text, tmp_path)


def test_options_that_are_numbers_are_not_guessed_at(tmp_path):
    asked = helpers.questions(["M: Hi."], ("How many?", "1", "2", "3"), name="12")
    with pytest.raises(UserError, match="fit both the options' text and indices from 0"):
        scored(HEADER + "12,0,1", tmp_path, asked)
    assert scored(lines("prediction", 1), tmp_path, asked).rows[0].prediction == 1
