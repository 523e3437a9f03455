"""A model's own chat template: a Jinja program, which is run only in Jinja's sandbox."""

import datetime
import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import AddedToken, Tokenizer

from dream_jax.errors import UserError
from dream_jax.prompting.tokens import Tokeniser

# Some templates write today's date, which would change the scores from day to day. This is the
# date that Llama 3's falls back on.
_TODAY = datetime.date(2024, 7, 26)
# SmolLM3 marks the assistant's words with a tag that only transformers knows. It adds no text.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
_THOUGHT = re.compile(r"[<\[][^\s<>\[\]]*(?:think|thought|reason)[^\s<>\[\]]*[>\]]", re.IGNORECASE)
_MESSAGE = re.compile("\ufdd0([0-9]+)\ufdd0")  # Unicode keeps these characters for private marks.


def read_chat(settings: Mapping[str, Any], model_name: str) -> dict[str, str]:
    """From a tokenizer's settings: the template, its special tokens, and any `thought_ending`."""
    template = settings.get("chat_template")
    if isinstance(template, list):
        template = {each.get("name"): each.get("template") for each in template}.get("default")
    if not isinstance(template, str):
        raise UserError(
            f"{model_name} has no chat template, as is usual for a base model. Name its Instruct "
            "version, or set config.model.prompt=text."
        )
    chat = {key: x for key, x in settings.items() if key.endswith("_token") and isinstance(x, str)}
    chat["chat_template"] = template
    if _THOUGHT.search(template) and (ending := _thought_ending(chat, model_name)):
        chat["thought_ending"] = ending
    return chat


def _thought_ending(chat: Mapping[str, str], model_name: str) -> str:
    """Some templates open a thought whatever they are told, and the option must not be in it."""
    tags = _THOUGHT.findall(chat_frames(chat, 0, model_name)[-1])
    if not tags or re.search(r"/|(?<![a-z])end", tags[-1], re.IGNORECASE):
        return ""
    if not re.fullmatch(r"<[\w:]+>|\[\w+\]", tags[-1]):
        raise UserError(
            f"The chat template of {model_name} opens a thought with {tags[-1]}, and does not show "
            "how to close it. Set config.model.prompt=text."
        )
    return f"\n{tags[-1][0]}/{tags[-1][1:]}\n\n"  # As Qwen3 writes an empty thought.


def chat_frames(chat: Mapping[str, str], shots: int, model_name: str) -> list[str]:
    """What the template writes around the messages. It never sees a user's own text."""
    try:
        frames, answered = _frames(chat, 2 * shots + 1), _frames(chat, 2 * shots + 2)
    except Exception as error:  # A template can raise anything.
        raise UserError(
            f"The chat template of {model_name} failed: {error}. Set config.model.prompt=text."
        ) from None
    frames[-1] += chat.get("thought_ending", "")
    # Mistral's writes a space before an answer, but not when it asks for one.
    return answered[:-1] if answered[-2].rstrip(" ") == frames[-1] else frames


def _frames(chat: Mapping[str, str], count: int) -> list[str]:
    def refuse(message: str) -> NoReturn:
        raise ValueError(message)

    source = _GENERATION_TAG.sub(
        lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], chat["chat_template"]
    )
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    text = sandbox.from_string(source).render(
        chat,
        messages=[
            {"role": "assistant" if n % 2 else "user", "content": f"\ufdd0{n}\ufdd0"}
            for n in range(count)
        ],
        add_generation_prompt=count % 2 == 1,
        enable_thinking=False,  # The option must follow at once.
        tools=None,
        documents=None,
        raise_exception=refuse,
        strftime_now=_TODAY.strftime,
    )
    parts = _MESSAGE.split(text)
    if parts[1::2] != [str(n) for n in range(count)]:
        refuse("it does not write each message once, in order")
    return parts[::2]


def with_aliases(tokenizer: Tokenizer, frames: Sequence[str]) -> tuple[Tokeniser, list[str]]:
    """Gives the frames' special tokens names that no data can hold.

    They are then read as tokens, while a dialogue that spells one stays text.
    """
    own, secret = Tokenizer.from_str(tokenizer.to_str()), secrets.token_hex(8)
    own.encode_special_tokens = True
    aliases, written = {}, list(frames)
    added = tokenizer.get_added_tokens_decoder().items()
    for real, token in sorted(added, key=lambda each: -len(each[1].content)):
        if token.special and any(token.content in frame for frame in written):
            alias = f"\ufdd1{secret}{real}\ufdd1"
            flags = {key: getattr(token, key) for key in ("lstrip", "rstrip", "normalized")}
            own.add_tokens([AddedToken(alias, **flags)])
            aliases[own.encode(alias, add_special_tokens=False).ids[-1]] = real
            written = [frame.replace(token.content, alias) for frame in written]
    return Tokeniser(own, aliases), written
