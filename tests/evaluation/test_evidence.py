import json
import math

import pytest
from scipy.special import softmax

import dream_jax
from dream_jax import UserError
from dream_jax.evaluation import evidence
from dream_jax.evaluation.answer_table import answer_table, described
from dream_jax.evaluation.predictions import Predictions
from dream_jax.workflows.runner import Split, score
from tests import helpers

TURNS = ["M: Good morning.", "W: The train leaves at noon.", "M: Thanks."]
ASKED = "When does it go?", ["Midnight", "Noon", "Never"]


def test_the_turn_that_holds_the_answer_has_all_the_evidence():
    answer = dream_jax.load("sw").ask(TURNS, *ASKED, explain=True)
    assert answer.evidence == pytest.approx([0, math.log(2), 0])
    assert answer.probabilities is None
    assert dream_jax.load("sw").ask(TURNS, *ASKED).evidence is None


def test_a_networks_evidence_is_the_lead_that_it_loses_without_each_turn(tiny_run, tmp_path):
    system = dream_jax.load(tiny_run)
    questions = helpers.questions(TURNS, (ASKED[0], *ASKED[1]), ("Who?", "Ann", "Bob"))
    questions += helpers.questions(TURNS[:1], ("Who?", "Ann", "Bob"), name="one turn")
    score(system, Split("test", None, questions), tmp_path, explain=True)
    lines = map(json.loads, (tmp_path / "predictions.jsonl").read_text().splitlines())
    first, second, alone = lines
    for question, line in zip(questions, (first, second), strict=False):
        leads = []
        for turns in (TURNS, TURNS[1:], TURNS[::2], TURNS[:2]):
            answer = system.ask(turns, question.text, question.options)
            assert answer.probabilities == pytest.approx(softmax(answer.scores))
            scores = list(answer.scores)
            leads.append(scores.pop(line["prediction"]) - max(scores))
        assert line["evidence"] == pytest.approx([leads[0] - x for x in leads[1:]], abs=1e-4)
    assert len(alone["evidence"]) == 1
    assert len({each.dialogue for each in evidence.variants(questions[:2])}) == 3


def test_a_very_long_dialogue_is_refused():
    with pytest.raises(UserError, match="501 turns"):
        dream_jax.load("sw").ask(TURNS[:1] * 501, *ASKED, explain=True)


def test_the_table_and_the_text_name_the_deciding_turn_and_a_tie_has_none():
    questions = helpers.questions(TURNS, (ASKED[0], *ASKED[1]), ("Who?", "Ann", "Bob"))
    answers = dream_jax.load("sw").answer(questions, explain=True)
    result = Predictions.from_answers(questions, answers, {})
    header, decided, tied = answer_table(questions, result)
    assert header[-2:] == ("deciding turn", "each turn's evidence")
    turn = f"Turn 2 adds 0.69 to its lead. {TURNS[1]}"
    assert decided[-2:] == [turn, "turn 1: 0; turn 2: 0.693; turn 3: 0"]
    assert tied[-3:-1] == ["a tie", "No turn decided it."]
    assert described(questions[0], result.rows[0], result).endswith(f"-> Noon\n     {turn}")
