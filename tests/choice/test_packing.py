import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dream_jax.choice.packing import PackedTrees, pack
from dream_jax.errors import UserError
from dream_jax.nn.batches import BatchPlan
from dream_jax.prompting.truncation import TurnIndex
from dream_jax.systems import new_learner
from tests import helpers, plain_decoder


def whole_batch(examples, length=256):
    rows = [
        row for plan in examples.plan(99, length, np.random.default_rng(0)) for row in plan.rows
    ]
    return BatchPlan(rows, len(rows), length)


@given(st.lists(st.integers(1, 700), min_size=1), st.sampled_from([16, 100, 512]))
def test_packing_places_each_tree_once_in_a_row_that_holds_it(sizes, base):
    packed = pack(sizes, range(len(sizes)), base)
    placed = [tree for rows in packed.values() for row in rows for tree in row]
    assert sorted(placed) == list(range(len(sizes)))
    for length, rows in packed.items():
        assert all(sum(sizes[tree] for tree in row) <= length for row in rows)


def test_a_dialogue_with_many_questions_is_split_and_each_keeps_its_weight():
    asked = helpers.questions(["M: Hello."], *[(f"Is it {n}?", "Yes", "No") for n in range(200)])
    examples = new_learner(helpers.tiny(), ()).encode(asked)
    assert max(examples.sizes) <= 256
    weights = examples.arrays(whole_batch(examples).rows, 256)["weight"]
    assert weights.sum() == pytest.approx(200)


def long_dialogue():
    turns = [f"{'MW'[n % 2]}: The weather was fine on day {n}." for n in range(30)]
    turns[14] = "M: My bicycle is purple."
    return helpers.questions(
        turns, ("What colour is the bicycle?", "Purple.", "Green."), ("Well?", "Yes.", "No.")
    )


def test_a_dialogue_is_cut_only_for_a_question_that_does_not_fit():
    asked = long_dialogue()
    learner = new_learner(helpers.tiny(), ())
    short = max(len(each.tokens) for each in plain_decoder.sequences(learner, asked[1]))
    assert learner.encode(asked).truncated == 0
    trees = new_learner(helpers.tiny({"model.max_tokens": short}), ()).encode(asked).trees
    assert [[branch.truncated for branch in tree.branches] for tree in trees] == [[True], [False]]
    with pytest.raises(UserError, match=r"dialogue d, question 1.*max_tokens"):
        new_learner(helpers.tiny({"model.max_tokens": 5}), ()).encode(asked)


@pytest.mark.parametrize("how", ["start", "end"])
def test_a_limit_on_the_dialogue_cuts_it_alike_for_all_its_questions(how):
    def trees(**keys):
        overrides = {f"model.{key}": value for key, value in keys.items()}
        return new_learner(helpers.tiny(overrides), ()).encode(long_dialogue()).trees

    (whole,), (cut,) = trees(), trees(dialogue_tokens=40, truncation=how)
    start, *words = whole.trunk.tokens
    assert cut.trunk.tokens == (start, *(words[:40] if how == "start" else words[-40:]))
    assert [branch.truncated for branch in cut.branches] == [True, True]
    assert trees(dialogue_tokens=len(words)) == [whole]
    assert trees(dialogue_tokens=len(words), max_tokens=80) == trees(max_tokens=80)


@pytest.mark.parametrize(
    ("how", "kept"), [("start", "day 2."), ("end", "day 29."), ("relevant", "is purple.")]
)
def test_truncation_keeps_what_it_says_and_fills_the_budget(how, kept):
    learner = new_learner(helpers.tiny({"model.max_tokens": 80, "model.truncation": how}), ())
    examples = learner.encode(long_dialogue()[:1])
    shown = examples.show()
    assert [text for text in ("day 2.", "day 29.", "is purple.") if text in shown] == [kept]
    assert "What colour is the bicycle?[delimiter]" in shown and "Green.[end]" in shown
    assert examples.arrays([(0,)], 256)["position"].max() == 79


words = st.lists(st.sampled_from(["tea", "bus", "red", "the", "Monday", "shop"]), min_size=1)
texts = words.map(" ".join)


@given(st.lists(texts, min_size=1, max_size=5), texts, texts, texts)
def test_a_turns_relevance_is_its_sliding_window_score_and_half_of_its_neighbours(turns, q, a, b):
    (question,) = helpers.questions([f"M: {text}" for text in turns], (q, f"{a} one", f"{b} two"))

    def window(turn, option):
        said = [word for word in turn.split() if word != "the"]
        sought = {*q.split(), *option.split(), "a number"} - {"the"}
        weights = [np.log(1 + 1 / said.count(word)) * (word in sought) for word in said]
        return max([0, *(sum(weights[n : n + len(sought)]) for n in range(len(said)))])

    own = [0, *((window(turn, a) + window(turn, b)) / 2 for turn in turns), 0]
    expected = [own[n] + (own[n - 1] + own[n + 1]) / 2 for n in range(1, len(turns) + 1)]
    assert TurnIndex(question.dialogue).relevance(question) == pytest.approx(expected)


def test_an_accelerator_gets_fewer_shapes_with_the_same_questions():
    prompter = helpers.make_engine(helpers.tiny()).learner.prompter
    asked = [
        helpers.questions(["M:" + " a" * words], ("Hm?", "A", "B"), name=str(n))[0]
        for n, words in enumerate([90] * 60 + [200, 300])
    ]
    usual, few = (PackedTrees(prompter, asked, few_shapes) for few_shapes in (False, True))
    before, after = (each.plan(2, 128, np.random.default_rng(0)) for each in (usual, few))
    assert {plan.length for plan in before} == {128, 256, 384}
    assert {plan.length for plan in after} == {128, 384}
    assert [plan.rows for plan in after] == [plan.rows for plan in before]
    scored = few.plan(2, 128, None)
    assert {(plan.size, plan.length) for plan in scored} == {(1, 384)}
    assert sorted(n for plan in scored for row in plan.rows for n in row) == list(range(62))
