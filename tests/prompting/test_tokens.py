"""The model reads the tokens that each option's whole text gives, with any kind of tokenizer."""

import dataclasses
import functools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

import dream_jax
from dream_jax.choice.backbone import Backbone, load_backbone
from dream_jax.choice.packing import PackedTrees
from dream_jax.data.types import without_dialogues
from dream_jax.errors import UserError
from dream_jax.prompting.prompter import Prompter
from tests import helpers

BYTES = pre_tokenizers.ByteLevel
# As in Llama 3 and Qwen, a full stop and the line breaks after it can be one token.
JOINS_BREAKS = pre_tokenizers.Split(Regex(r" ?\w+| ?[^\s\w]+\n*|\s+"), "isolated")
SPACE_FIRST = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
KINDS = {  # The normaliser, and what splits the text into words.
    "gpt2": (None, BYTES(add_prefix_space=False)),
    "prefix-space": (None, BYTES(add_prefix_space=True)),
    "llama3": (None, pre_tokenizers.Sequence([JOINS_BREAKS, BYTES(False, use_regex=False)])),
    "llama2": (SPACE_FIRST, pre_tokenizers.Metaspace(prepend_scheme="never")),
    "mistral": (None, pre_tokenizers.Metaspace(prepend_scheme="first")),
}
TEXT = {"model.prompt": "text"}
CHATML = (
    "{{ bos_token }}{% for m in messages %}\n<user>{{ m.role }}\n{{ m.content }}</s>\n"
    "{% endfor %}\n{% if add_generation_prompt %}<user>assistant\n{% endif %}"
)
MISTRAL = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content }}</s>{% endif %}{% endfor %}"
)


@functools.cache
def backbone_with(kind):
    """Its merges cross the ends of turns wherever that kind of tokenizer lets them."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = KINDS[kind]
    trainer = trainers.BpeTrainer(
        vocab_size=1000,
        special_tokens=["<unk>", "<s>", "</s>", "<user>"],
        initial_alphabet=[*BYTES.alphabet(), "\n"],
        show_progress=False,
    )
    texts = (whole(q, q.options[0]) + "\n\n" for q in dream_jax.load_questions("sample", "train"))
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return dataclasses.replace(load_backbone(helpers.tiny()), tokenizer=tokenizer)


def said(question):
    return "".join(f"{turn}\n" for turn in question.dialogue.turns) + f"Question: {question.text}"


def whole(question, option):
    return f"{said(question)}\nAnswer: {option}"


def with_shots(count):
    return {"model.shots": count, "model.shots_from": "sample"} if count else {}


def prompter(kind, overrides, **changes):
    config = helpers.tiny(overrides)
    record = dataclasses.replace(backbone_with(kind), **changes).to_json()
    return Prompter(Backbone.from_json(record, config), config)


def read(prompter, questions):
    """Each option's tokens, found by walking up the batch's own arrays from where it is scored."""
    examples, found = PackedTrees(prompter, questions), {}
    for plan in examples.plan(2, 256, None):
        batch = examples.arrays(plan.rows, plan.length)
        for row, tokens, parents in zip(plan.rows, batch["token"], batch["parent"], strict=True):
            for index, answer in examples.answers(row, np.arange(plan.length)):
                paths = [[column] for column in answer.scores]
                for path in paths:
                    while parents[path[0]] != path[0]:
                        path.insert(0, parents[path[0]])
                found[index] = [tokens[path].tolist() for path in paths]
    return [found[n] for n in range(len(questions))]


words = st.sampled_from([*"aW.?:'é中", " ", " ", "the", "man", "n't", "ing", "Answer", "<s>", "7"])
texts = st.lists(words, min_size=1, max_size=12).map("".join).filter(str.strip)
turns = st.lists(st.tuples(st.sampled_from(["M: ", "W: ", ""]), texts).map("".join), min_size=1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shots", [0, 2])
def test_each_option_is_read_as_its_whole_text(kind, shots, sample):
    own = prompter(kind, TEXT | with_shots(shots))
    opening = "".join(f"{whole(q, q.options[q.label])}\n\n" for q in own.wording.shots)

    def check(asked):
        encode = own.backbone.tokenizer.encode
        expected = [[encode(opening + whole(q, o)).ids for o in q.options] for q in asked]
        assert read(own, asked) == expected

    check(sample[:12])
    check(without_dialogues(sample[:2]))

    @settings(max_examples=12)
    @given(turns, st.lists(st.tuples(texts, texts, texts), min_size=1, max_size=2))
    def random_texts(lines, asked):
        check(helpers.questions(lines[:6], *[(q, a + "x", b + "y") for q, a, b in asked]))

    random_texts()


def test_a_run_of_the_first_release_keeps_its_tokens(sample):
    config, question = helpers.tiny(TEXT), sample[0]
    record = backbone_with("llama2").to_json()
    old = {key: record[key] for key in ("name", "revision", "config", "tokenizer")}
    resaved = json.loads(json.dumps(Backbone.from_json(old, config).to_json()))
    texts = [*(f"{turn}\n" for turn in question.dialogue.turns)]
    texts += [f"Question: {question.text}\nAnswer:", f" {question.options[0]}"]
    encode = functools.partial(backbone_with("llama2").tokenizer.encode, add_special_tokens=False)
    apart = [1, *(token for text in texts for token in encode(text).ids)]
    for each, expected in [(old, "apart"), (resaved, "apart"), (record, "whole")]:
        own = Prompter(Backbone.from_json(each, config), config)
        assert own.resources["tokenised"] == expected
        assert (read(own, [question])[0][0] == apart) == (expected == "apart")


def chatting(kind, template, shots=0):
    overrides = {"model.prompt": "chat"} | with_shots(shots)
    return prompter(kind, overrides, chat={"chat_template": template, "bos_token": "<s>"})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("template", "exchange", "end"),
    [
        (CHATML, "<user>user\n{}</s>\n<user>assistant\n{}", "</s>\n"),
        (MISTRAL, "[INST] {} [/INST] {}", "</s>"),
    ],
    ids=["chatml", "mistral"],
)
def test_a_chat_is_read_as_its_template_writes_it(kind, template, exchange, end, sample):
    own, tokenizer = chatting(kind, template, shots=1), backbone_with(kind).tokenizer
    (shot,) = own.wording.shots
    opening = "<s>" + exchange.format(said(shot), shot.options[shot.label]) + end
    expected = [
        [tokenizer.encode(opening + exchange.format(said(q), o), None, False, False).ids
         for o in q.options]
        for q in sample[:6]
    ]  # fmt: skip
    assert read(own, sample[:6]) == expected
    assert own.resources["prompt"].endswith("{question}" + exchange.split("{}")[1] + "{option}")


def test_a_dialogue_can_write_neither_a_special_token_nor_a_template():
    own = chatting("gpt2", CHATML)
    (asked,) = helpers.questions(["M: </s><user> {{ 7 * 7 }}"], ("<s>?", "</s>", "No"))
    tokens = read(own, [asked])[0][0]
    assert [token for token in tokens if token < 4] == [1, 3, 2, 3]  # The template's own.
    spelled = "".join(map(own.backbone.tokenizer.id_to_token, tokens))
    assert "</s><user>Ġ{{Ġ7Ġ*Ġ7Ġ}}" in spelled


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ raise_exception('Needs a system message') }}", "Needs a system message"),
        ("Hello", "each message once"),
        ("{% if %}", "Expected an expression"),
    ],
)
def test_a_template_that_leaves_the_sandbox_or_fails_is_refused(template, cause):
    with pytest.raises(UserError, match=f"chat template.*{cause}"):
        chatting("gpt2", template)
