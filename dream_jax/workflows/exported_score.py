"""Scores multiple-choice questions with the model in this folder, as dream_jax does.

    python score.py QUESTIONS.jsonl

README.md describes the input. For each question, it prints a JSON list of the options' scores.
"""

import bisect
import collections
import itertools
import json
import os
import secrets
import string
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import AddedToken, Tokenizer
from transformers import AutoModelForCausalLM, AutoModelForMultipleChoice

from dream_jax.data.speakers import GENDERS, Turn, parse_turns, target_speaker

_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"", "\ufeff\u200b")
_PLAIN |= dict.fromkeys([*range(0x20), *range(0x7F, 0xA0)], ord(" "))
_SPELLED = {"M": "Man", "W": "Woman", "F": "Woman"}
_QUESTION = {"tokens": "{}", "pair": "{}", "text": "Question: {}\nAnswer:", "chat": "Question: {}"}

Ids = list[int]
Marked = list[tuple[int, int]]  # Tokens, each beside its speaker's mark.


def clean(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text.translate(_PLAIN)).split())


def common_start(*lists: Ids) -> Ids:
    columns = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))
    return [column[0] for column in columns]


class Scorer:
    def __init__(self, folder: Path):
        record = json.loads((folder / "dream_jax.json").read_text(encoding="utf-8"))
        if record["needs_plugins"]:
            raise SystemExit(f"Only dream_jax can run this model's {record['needs_plugins']}.")
        self.record, self.prompt = record, record["prompt"]
        self.config = {key.removeprefix("model."): x for key, x in record["config"].items()}
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = load_model(folder, bool(record["pooling"])).to(device).eval()
        self.extra = load_file(folder / "head.safetensors", device)

        # Text that spells a special token stays text, so a chat template's own get secret names.
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.encode_special_tokens = True
        frames, self.real_ids = self.prompt["frames"], {}
        added = self.tokenizer.get_added_tokens_decoder().items()
        for real, token in sorted(added, key=lambda each: -len(each[1].content)):
            if token.special and any(token.content in frame for frame in frames):
                alias = f"\ufdd1{secrets.token_hex(8)}\ufdd1"
                flags = {key: getattr(token, key) for key in ("lstrip", "rstrip", "normalized")}
                self.tokenizer.add_tokens([AddedToken(alias, **flags)])
                self.real_ids[self.tokenizer.encode(alias, add_special_tokens=False).ids[-1]] = real
                frames = [frame.replace(token.content, alias) for frame in frames]
        self.opening = "".join(map(str.__add__, frames, self.prompt["after_frames"]))
        self.closing = frames[-1]

    def __call__(self, dialogue: Sequence[str], question: str, options: Sequence[str]) -> list:
        config, question, options = self.config, clean(question), list(map(clean, options))
        lines = dialogue.splitlines() if isinstance(dialogue, str) else dialogue
        turns = parse_turns([] if config["hide_dialogue"] else [*filter(None, map(clean, lines))])
        *turn_marks, question_mark = self.marks(turns, target_speaker(question, turns))

        # The text.
        if config["spell_speakers"]:
            names = {turn.speaker: _SPELLED.get(turn.speaker, turn.speaker) for turn in turns}
            counts = collections.Counter(names.values())
            names = {old: new if counts[new] == 1 else old for old, new in names.items()}
            turns = tuple(Turn(names[turn.speaker], turn.text) for turn in turns)
        if (by_letter := config["answer_with"] == "letter") or config["list_options"]:
            letters = list(string.ascii_uppercase[: len(options)])
            question += "\nOptions:"
            for letter, option in zip(letters, options, strict=True):
                question += f"\n{letter}. {option}" if by_letter else f"\n- {option}"
            options = letters if by_letter else options
        (opening, *said), asked, answers = self.tokenise(
            [self.opening, *(f"{turn}\n" for turn in turns)],
            _QUESTION[config["prompt"]].format(question) + self.closing,
            [option if config["prompt"] == "chat" else f" {option}" for option in options],
        )

        # The tokens, each beside its speaker's mark.
        before = [(token, 0) for token in self.prompt["start"] + opening]
        after = [(token, question_mark) for token in asked + self.prompt["delimiter"]]
        answers = [answer + self.prompt["end"] for answer in answers]
        spoken = [(x, mark) for ids, mark in zip(said, turn_marks, strict=True) for x in ids]
        closing = [(token, 0) for token in self.prompt["closing"]]
        scores = []
        for answer, option in zip(answers, options, strict=True):
            longest = max(map(len, answers)) if config["share_dialogue"] else len(answer)
            room = self.prompt["budget"] - len(before + closing + after) - longest
            read = before + self.cut(spoken, min(room, config["dialogue_tokens"] or room)) + closing
            if self.record["pooling"]:
                scores.append(self.encoder_score(read, after, [(token, 0) for token in answer]))
            else:
                scores.append(self.score(read + after, answer, option))
        return scores

    def cut(self, spoken: Marked, room: int) -> Marked:
        if len(spoken) <= room:
            return spoken
        if room < 0 or self.config["truncation"] == "relevant":
            raise ValueError("it is too long for the model. Shorten it, or use dream_jax")
        return (
            spoken[:room] if self.config["truncation"] == "start" else spoken[len(spoken) - room :]
        )

    def marks(self, turns: Sequence[Turn], target: str | None) -> list[int]:
        """Each turn's row of the speakers' table, and then the question's. 0 is none."""
        if self.config["speaker_method"] != "roles":
            return [1 if target in (None, turn.speaker) else 2 for turn in turns] + [0]
        roles: dict[str | None, int] = {}
        for speaker in dict.fromkeys(turn.speaker for turn in turns if turn.speaker):
            wishes = {"man": [1, 3, 4], "woman": [2, 3, 4]}.get(GENDERS.get(speaker, ""), [3, 4])
            roles[speaker] = next((role for role in wishes if role not in roles.values()), 5)
        return [roles.get(each, 0) for each in [*(turn.speaker for turn in turns), target]]

    def tokenise(
        self, pieces: list[str], question: str, options: list[str]
    ) -> tuple[list[Ids], Ids, list[Ids]]:
        """Each option's whole text is tokenised at once. A token belongs where it starts."""

        def ids(text: str) -> Ids:
            found = self.tokenizer.encode(text, add_special_tokens=False).ids
            return [self.real_ids.get(each, each) for each in found]

        if self.record["resources"]["tokenised"] == "apart":
            return list(map(ids, pieces)), ids(question), list(map(ids, options))
        text = "".join(pieces)
        if self.record["pooling"]:  # An encoder reads the dialogue as a text of its own.
            text = text.removesuffix("\n")
        asked, *wholes = (
            ids(text) + ids(rest) if self.record["pooling"] else ids(text + rest)
            for rest in (question + each for each in ["", *options])
        )
        prompt = common_start(asked, *wholes)
        said = len(common_start(ids(text), prompt))
        offsets = self.tokenizer.encode(text, add_special_tokens=False).offsets[:said]
        ends = itertools.accumulate(map(len, pieces[:-1]))
        cuts = [0, *(bisect.bisect_left(offsets, (end, 0)) for end in ends), said]
        split = [prompt[start:stop] for start, stop in itertools.pairwise(cuts)]
        return split, prompt[said:], [whole[len(prompt) :] for whole in wholes]

    def voices(self, marks: torch.Tensor) -> Any:
        if "speakers" not in self.extra:
            return 0
        third = self.model.get_input_embeddings().weight[:1]
        unmarked = third * (self.config["speaker_method"] == "three_segments")
        return torch.cat([unmarked, self.extra["speakers"]])[marks]

    @torch.no_grad()
    def encoder_score(self, read: Marked, asked: Marked, answer: Marked) -> float:
        """If the dialogue is shared, a piece sees only itself and the pieces before it."""
        body, extra, is_shared = self.model.base_model, self.extra, self.config["share_dialogue"]
        pieces = [read, asked, read[:1] * is_shared + answer]
        rows = [(*token, n) for n, piece in enumerate(pieces) for token in piece]
        tokens, marks, piece = torch.tensor(rows, device=body.device).T
        position, opening = torch.arange(len(rows), device=body.device), len(read + asked)
        if is_shared:
            position[opening:] -= 1
            position[opening] = 0
        sees = (piece[:, None] >= piece) | (not is_shared)
        inputs: dict[str, Any] = {
            "attention_mask": sees[None, None],
            "position_ids": position[None],
        }
        if is_modern := body.config.model_type == "modernbert":
            near = sees & ((position[:, None] - position).abs() <= body.config.local_attention // 2)
            masks = {"full_attention": sees[None, None], "sliding_attention": near[None, None]}
            inputs["attention_mask"] = masks
        else:
            is_second = (piece > 0) & (position > 0) & (body.config.type_vocab_size > 1)
            first = body.config.pad_token_id + 1 if "roberta" in body.config.model_type else 0
            inputs |= {
                "token_type_ids": is_second[None].long(),
                "position_ids": position[None] + first,
            }
        layer = (body.layers if is_modern else body.encoder.layer)[self.config["frozen_layers"]]
        with layer.register_forward_pre_hook(lambda _, x: (x[0] + self.voices(marks), *x[1:])):
            hidden = body(tokens[None], **inputs)[0][0]

        x = hidden.mean(0) if self.record["pooling"] == "mean" else hidden[opening * is_shared]
        x = x @ extra["pooler_matrix"]
        if is_modern:
            x, epsilon = torch.nn.functional.gelu(x), self.record["norm_epsilon"]
            x = torch.nn.functional.layer_norm(x, x.shape, extra["pooler_gain"], eps=epsilon)
        else:
            x = (x + extra["pooler_bias"]).tanh()
        return (x @ extra["head"] + extra["head_bias"]).item()

    @torch.no_grad()
    def score(self, prompt: Marked, answer: Ids, text: str) -> float:
        body = self.model.transformer if hasattr(self.model, "transformer") else self.model.model
        extra, seen = self.extra, []
        marked = prompt + [(token, 0) for token in answer]
        tokens, marks = torch.tensor(marked, device=self.model.device).T
        voices = self.voices(marks)
        first = (body.h if hasattr(body, "h") else body.layers)[self.config["frozen_layers"]]
        norm = getattr(body, "ln_f", getattr(body, "norm", torch.nn.Identity()))
        with (
            first.register_forward_pre_hook(lambda _, inputs: (inputs[0] + voices, *inputs[1:])),
            norm.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0, -1])),
        ):
            hidden = body(tokens[None])[0][0]

        last = hidden[-1]
        if seen:  # The head reads the final norm's output without its gain and bias.
            last = seen[0] - seen[0].mean() * (getattr(norm, "bias", None) is not None)
            last = last * (last.square().mean() + self.record["norm_epsilon"]).rsqrt()
        total = last @ extra["head"]
        if "likelihood" in extra:
            log_probs = self.model.lm_head(hidden[-len(answer) - 1 : -1]).log_softmax(-1)
            lengths = {"none": 1, "tokens": len(answer), "characters": len(text)}
            likelihood = log_probs[range(len(answer)), answer].sum()
            likelihood /= lengths[self.config["length_normalisation"]]
            total += extra["likelihood"][0] * likelihood + extra["likelihood"][1] * len(answer)
        return total.item()


def load_model(folder: Path, is_encoder: bool) -> Any:
    kind: Any = AutoModelForMultipleChoice if is_encoder else AutoModelForCausalLM
    options: dict[str, Any] = {"attn_implementation": "sdpa"} if is_encoder else {}
    if not (folder / "adapter_config.json").exists():
        return kind.from_pretrained(folder, **options)
    import peft

    settings = peft.PeftConfig.from_pretrained(str(folder))
    # An encoder's base may have a head of another size, which the adapter replaces.
    options |= {"revision": settings.revision, "ignore_mismatched_sizes": is_encoder}
    base = kind.from_pretrained(settings.base_model_name_or_path, dtype=torch.float32, **options)
    return peft.PeftModel.from_pretrained(base, str(folder)).merge_and_unload()


def main() -> None:
    if len(sys.argv) != 2 or not os.path.exists(path := sys.argv[1]):
        raise SystemExit(__doc__)
    scorer = Scorer(Path(__file__).parent)
    with open(path, encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    row = json.loads(line)
                    options = row["options"] if "options" in row else row["choice"]
                    if not isinstance(options, list):
                        raise ValueError("the options must be a list")
                    print(json.dumps(scorer(row["dialogue"], row["question"], options)), flush=True)
            except (KeyError, TypeError, AttributeError, ValueError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else error
                raise SystemExit(f"{path}, line {number}: {cause}.") from None


if __name__ == "__main__":
    main()
