"""Templates that open a thought. test_tokens.py compares the others with transformers."""

import pytest

from dream_jax.errors import UserError
from dream_jax.prompting.chat import chat_frames, read_chat
from dream_jax.storage import hub


def before_the_option(folder, opening):
    (folder / "chat_template.jinja").write_text(
        "Reason inside <think>.{% for m in messages %}[{{ m.role }}] {{ m.content }}.{% endfor %}"
        "{% if add_generation_prompt %}[assistant] " + opening + "{% endif %}"
    )
    chat = read_chat(hub.find_model(str(folder)).tokenizer_settings(), "mine")
    return chat_frames(chat, 1, "mine")[-1].removeprefix(".[assistant] ")


@pytest.mark.parametrize(
    ("opening", "ending"),
    [
        ("<think>\n", "\n</think>\n\n"),
        ("<seed:think>Well,", "\n</seed:think>\n\n"),
        ("[THINK]", "\n[/THINK]\n\n"),
        ("<think>\n\n</think>\n\n", ""),
        ("<|START_THINKING|><|END_THINKING|>", ""),
        ("", ""),
    ],
)
def test_an_open_thought_is_closed_before_the_option(opening, ending, tmp_path):
    assert before_the_option(tmp_path, opening) == opening + ending


def test_a_thought_with_no_plain_ending_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"opens a thought with <\|START_THINKING\|>"):
        before_the_option(tmp_path, "<|START_THINKING|>")
