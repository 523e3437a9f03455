"""What the usual public sets call their columns. Sets of names are as `fields.plain` has them."""

# For each row, the first of these that is filled is read. Add new names at the end of a line.
NAMES = {
    "dialogue_id": "dialogue_id example_id",
    "dialogue": "dialogue dialog article context passage conversation flores_passage story "
    "documents paragraph ctx startphrase text",
    "question": "question question_stem query goal",
    "choice": "choice choices options answer_options endings",
    "answer": "answer correct_answer label answer_key correct_answer_num correct_answer_id "
    "correct_option answer_idx answer_index gold_label correct",
}

# ARC, OpenBookQA, CommonsenseQA, MMLU and PIQA have no passage. In any other file, a column that
# we do not know may be the passage, so these are known by all that they hold but an id.
_WITHOUT_DIALOGUE = (
    {"question", "choices", "answerkey"},
    {"questionstem", "choices", "answerkey"},
    {"question", "questionconcept", "choices", "answerkey"},
    {"question", "subject", "choices", "answer"},
    {"goal", "sol1", "sol2"},
)
_ANSWER_FORMS = (
    ({"questions", "choice", "answer"}, "text"),  # DREAM's own files, and C3.
    ({"id", "dialogueid", "dialogue", "choice", "answer"}, "text"),  # DREAM on the hub.
    ({"article", "question", "options", "answer"}, "letter"),  # RACE.
    ({"options", "answers"}, "letter"),  # RACE's own files, and MuTual.
    ({"context", "question", "answera", "answerb", "answerc"}, "index1"),  # SocialIQa.
    ({"mcanswer1", "correctanswernum"}, "index1"),  # Belebele.
    ({"questions", "article", "options", "goldlabel"}, "index1"),  # QuALITY.
    ({"question", "subject", "choices", "answer"}, "index0"),  # MMLU.
    ({"id", "context", "answer0", "label"}, "index0"),  # CosmosQA.
    ({"ctx", "endings"}, "index0"),  # HellaSwag.
    ({"startphrase", "ending0"}, "index0"),  # SWAG.
    ({"answers", "correctanswerid"}, "index0"),  # QuAIL.
    ({"answers", "label", "idstring"}, "index0"),  # ReClor.
    ({"context", "query", "correctoption"}, "index0"),  # LogiQA.
    ({"goal", "sol1", "sol2"}, "index0"),  # PIQA.
)


def lacks(field: str, names: set[str]) -> bool:
    """Whether these are the columns of a set that has no dialogue, or no question."""
    if field == "dialogue":
        return names - {"id", "label"} in _WITHOUT_DIALOGUE
    is_mutual = names - {"id"} == {"article", "options", "answers"}
    return field == "question" and (is_mutual or bool(names & {"endings", "ending0", "ending1"}))


def answer_form(names: set[str]) -> str:
    """The form to take where the rows fit two. Empty if the columns are of no set that we know."""
    return next((form for known, form in _ANSWER_FORMS if known <= names), "")
