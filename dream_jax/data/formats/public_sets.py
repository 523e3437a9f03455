"""What the usual public sets call their columns. Sets of names are as `fields.plain` has them."""

# For each row, the first of these that is filled is read. Add new names at the end of a line.
NAMES = {
    "dialogue_id": "dialogue_id example_id",
    "dialogue": "dialogue dialog article context passage conversation flores_passage story "
    "documents paragraph ctx startphrase text",
    "question": "question question_stem query",
    "choice": "choice choices options answer_options endings",
    "answer": "answer correct_answer label answer_key correct_answer_num correct_answer_id "
    "correct_option answer_idx answer_index gold_label correct",
}

# ARC, OpenBookQA, CommonsenseQA and MMLU have no passage. In any other file, a column that we do
# not know may be the passage, so these are known by all that they hold.
_WITHOUT_DIALOGUE = (
    {"id", "question", "choices", "answerkey"},
    {"id", "questionstem", "choices", "answerkey"},
    {"id", "question", "questionconcept", "choices", "answerkey"},
    {"question", "subject", "choices", "answer"},
)
_MUTUAL = {"article", "options", "answers"}
_ENDINGS = {"endings", "ending0", "ending1"}  # HellaSwag and SWAG.
_ANSWER_FORMS = (
    ({"article", "question", "options", "answer"}, "letter"),  # RACE.
    ({"options", "answers"}, "letter"),  # RACE's own files, and MuTual.
    ({"context", "question", "answera", "answerb", "answerc", "label"}, "index1"),  # SocialIQa.
    ({"mcanswer1", "correctanswernum"}, "index1"),  # Belebele.
)


def has_no_dialogue(names: set[str]) -> bool:
    return names in _WITHOUT_DIALOGUE


def has_no_question(names: set[str]) -> bool:
    return names - {"id"} == _MUTUAL or bool(names & _ENDINGS)


def answer_form(names: set[str]) -> str:
    """The form to take where the rows fit two. Empty if the columns are of no set that we know."""
    return next((form for known, form in _ANSWER_FORMS if known <= names), "")
