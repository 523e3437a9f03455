"""The PyTorch side: transformers (with PEFT for LoRA), with one sequence for each option.

It has the same weights, precision, dropout, loss and questions per update as ours. Its batches are
sorted by length, its attention is SDPA, its AdamW is fused, and it is compiled if that is faster.
"""

import functools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import torch
import torch.nn.functional as F
import transformers

from dream_jax.choice.backbone import load_backbone
from dream_jax.choice.learner import ChoiceLearner
from dream_jax.config import Config, TrainConfig
from dream_jax.data.types import Question
from dream_jax.training import runtime
from dream_jax.transformer.weights import hugging_face_tensors
from tests.plain_decoder import sequences

# A whole epoch, sorted, has almost no padding. A sample would have far more, so it is split into
# smaller passes wherever padding would exceed this share. On a GPU, large passes matter more.
_MAX_PADDING = {"cpu": 0.08, "cuda": 0.25}
_MAX_TOKENS = {"cpu": 2048, "cuda": 32_768}
_MAX_STATES = 3.6e8  # Tokens x width x layers: about 20 GB, which leaves our side room on a GPU.


def as_tensor(value: np.ndarray) -> torch.Tensor:
    return torch.tensor(np.asarray(value, np.float32))


def _lm_losses(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").view_as(
        targets
    )


def adamw(trained: Sequence[torch.Tensor], config: TrainConfig) -> torch.optim.AdamW:
    """Like ours, it decays only matrices."""
    groups = [
        {"params": [p for p in trained if (p.ndim > 1) == decays], "weight_decay": rate}
        for decays, rate in ((True, config.weight_decay), (False, 0))
    ]
    return torch.optim.AdamW(groups, config.learning_rate, fused=True)


class Peer:
    _sequences = staticmethod(sequences)

    def __init__(
        self,
        config: Config,
        questions: Sequence[Question],
        changed: Mapping[str, np.ndarray] | None = None,
    ):
        """`changed` holds parameters that do not have their first values."""
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.bfloat16 = self.device == "cuda"
        if config.model.frozen_layers and (
            config.model.speaker_embedding or not config.model.lora_rank
        ):
            raise ValueError("The peer freezes layers only under LoRA with no speaker embedding.")
        self.config, self.labels = config, [question.label for question in questions]
        learner = ChoiceLearner(config, load_backbone(config), jax.devices("cpu")[0])
        arch = learner.backbone.architecture
        self.max_tokens = min(_MAX_TOKENS[self.device], _MAX_STATES / arch.width / arch.layers)
        self.recurs = any(layer.memory for layer in arch.by_layer())
        if self.recurs:  # Those layers keep several times as much.
            self.max_tokens /= 4 if self.device == "cpu" else 2
        self.sequences = functools.cache(lambda n: self._sequences(learner, questions[n]))
        values = dict(learner.initial_values()) | dict(changed or {})
        with torch.device(self.device):
            self.model = self._model(learner, values)
            own = [name for name in ("head", "speakers", "likelihood") if name in values]
            self.extra = torch.nn.ParameterDict({name: as_tensor(values[name]) for name in own})
        self.body = self.model.base_model
        self.blocks = self.body.get_submodule(arch.names.blocks)
        self.final_norm = getattr(self.body, "ln_f", getattr(self.body, "norm", None))
        self.norm_offset = arch.norm_offset
        everything = [*self.model.parameters(), *self.extra.parameters()]
        self.trained = [each for each in everything if each.requires_grad]
        self.optimizer = adamw(self.trained, config.train)
        self.lm_losses: Callable = _lm_losses
        self.tokens = 0  # That have passed through the model, padding included.

    def _model(self, learner: ChoiceLearner, values: dict[str, np.ndarray]) -> Any:
        ours, arch = self.config.model, learner.backbone.architecture
        settings = learner.backbone.config | {"vocab_size": len(values["tokens"])}
        settings |= {"embd_pdrop": ours.dropout, "resid_pdrop": ours.dropout}
        settings |= {"attn_pdrop": ours.attention_rate, "use_cache": False}
        config = transformers.AutoConfig.for_model(**settings)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        for name, value in hugging_face_tensors(values, arch):
            model.get_parameter(name).data.copy_(as_tensor(value))
        if not ours.lora_rank:
            return model
        import peft

        frozen = "|".join(map(str, range(ours.frozen_layers)))
        lora = peft.LoraConfig(
            r=ours.lora_rank,
            lora_alpha=ours.lora_alpha,
            target_modules="all-linear",
            exclude_modules=rf".*\.({frozen})\..*" if frozen else None,
        )
        peft.inject_adapter_in_model(lora, model)
        for leaf, theirs in (("lora_a", "lora_A"), ("lora_b", "lora_B")):
            # A factor is named and transposed as its matrix is.
            factors = {k.replace(leaf, "kernel"): x for k, x in values.items() if k.endswith(leaf)}
            for name, value in hugging_face_tensors(factors, arch):
                factor = model.get_parameter(name.replace(".weight", f".{theirs}.default.weight"))
                factor.data.copy_(as_tensor(value))
        for each in model.parameters():
            if self.bfloat16 and not each.requires_grad:  # As PEFT's users load them.
                each.data = each.data.bfloat16()
        return model

    def _head(self, hidden: torch.Tensor) -> torch.Tensor:
        """Like ours, it reads the final norm's output without the gains."""
        if (norm := self.final_norm) is not None:
            hidden = (hidden - getattr(norm, "bias", 0)) / (self.norm_offset + norm.weight)
        features = F.dropout(hidden, self.config.model.dropout, self.model.training)
        return F.linear(features * self.config.model.head_scale, self.extra["head"][None])[:, 0]

    def _passes(
        self, items: Sequence[Any], lengths: Callable[[Any], list[int]]
    ) -> Iterator[list[Any]]:
        held: list[Any] = []
        for item in sorted(items, key=lambda item: max(lengths(item))):
            sizes = [n for each in [*held, item] for n in lengths(each)]
            area = len(sizes) * max(sizes)
            too_large = area > self.max_tokens
            if held and (too_large or area > sum(sizes) * (1 + _MAX_PADDING[self.device])):
                yield held
                held = []
            held.append(item)
        yield held

    def _lengths(self, question: int) -> list[int]:
        return [len(each.tokens) for each in self.sequences(question)]

    def _padded(self, lists: Sequence[list[int]]) -> torch.Tensor:
        width = max(map(len, lists))
        return torch.tensor(
            [each + [0] * (width - len(each)) for each in lists], device=self.device
        )

    def _hidden(self, tokens: torch.Tensor, speakers: torch.Tensor, **options: Any) -> Any:
        """Padding is on the right, so causal attention needs no mask and can take its fast path."""
        self.tokens += tokens.numel()
        inputs = self.body.get_input_embeddings()(tokens)
        if "speakers" in self.extra:
            inputs = inputs + F.pad(self.extra["speakers"], (0, 0, 1, 0))[speakers]
        return self.body(inputs_embeds=inputs, **options)

    def _scores(
        self,
        hidden: torch.Tensor,
        tokens: torch.Tensor,
        flat: Sequence[Any],
        skipped: Sequence[int],
    ) -> torch.Tensor:
        last = torch.tensor(
            [len(s.tokens) - n - 1 for s, n in zip(flat, skipped, strict=True)], device=self.device
        )
        head = self._head(hidden[torch.arange(len(flat), device=self.device), last]).float()
        if "likelihood" not in self.extra:
            return head
        size = torch.tensor([each.option_size for each in flat], device=self.device)
        places = torch.arange(tokens.shape[1], device=self.device)
        rows, columns = ((places <= last[:, None]) & (places > (last - size)[:, None])).nonzero().T
        logits = self.model.lm_head(hidden[rows, columns - 1])  # For the options' tokens only.
        losses = F.cross_entropy(logits, tokens[rows, columns], reduction="none")
        likelihood = -losses.new_zeros(len(flat)).index_add(0, rows, losses)
        return head + self.extra["likelihood"][0] * likelihood + self.extra["likelihood"][1] * size

    def _forward(self, questions: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        flat = [each for n in questions for each in self.sequences(n)]
        tokens = self._padded([each.tokens for each in flat])
        hidden = self._hidden(tokens, self._padded([each.speakers for each in flat]))[0]
        return (
            self._scores(hidden, tokens, flat, [0] * len(flat)).view(len(questions), -1),
            hidden,
            tokens,
        )

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.bfloat16)

    def _backward(self, questions: Sequence[int], per_update: int) -> None:
        with self._autocast():
            scores, hidden, tokens = self._forward(questions)
            labels = torch.tensor([self.labels[n] for n in questions], device=self.device)
            loss = F.cross_entropy(scores, labels, reduction="sum")
            if self.config.model.lm_weight:
                counts = torch.tensor(
                    [n - 1 for q in questions for n in self._lengths(q)], device=self.device
                )
                is_padding = (
                    torch.arange(tokens.shape[1] - 1, device=self.device) >= counts[:, None]
                )
                targets = tokens[:, 1:].masked_fill(is_padding, -100)
                means = self.lm_losses(self.model.lm_head(hidden[:, :-1]), targets).sum(1) / counts
                loss = loss + self.config.model.lm_weight * means.sum() / scores.shape[1]
        (loss / per_update).backward()

    def gradient(self, questions: Sequence[int], bfloat16: bool) -> dict[str, np.ndarray]:
        """Of the mean loss, by the names of the trained tensors."""
        self.bfloat16 = bfloat16
        for some in self._passes(questions, self._lengths):
            self._backward(some, len(questions))
        named = [*self.model.named_parameters(), *self.extra.items()]
        found = {name: x.grad.cpu().numpy() for name, x in named if x.requires_grad}
        self.optimizer.zero_grad()
        return found

    def tokenise(self, questions: Sequence[int]) -> None:
        """Ahead of the timing, as on our side."""
        for question in questions:
            self.sequences(question)

    def warm_up(self, questions: Sequence[int]) -> dict[str, Any]:
        """Compiles each block and the loss, and keeps that if a pass is then faster."""
        passes = sorted(self._passes(questions, self._lengths), key=len, reverse=True)
        if self.device == "cpu":
            runtime.keep_freed_memory(trim=False)  # The allocator setting that helps ours.
            passes = [passes[0][:2]]  # Each takes seconds.

        def seconds(some: Sequence[int]) -> float:
            start = time.perf_counter()
            self._backward(some, 1)
            self._synchronise()
            return time.perf_counter() - start

        self.model.train()
        seconds(passes[0])
        # On a CPU the delta rule is Python loops, which the compiler would have to unroll.
        stays_eager = self.recurs and self.device == "cpu"
        found = {"compiled": False} if stays_eager else self._compile(seconds, passes)
        self.optimizer.zero_grad(set_to_none=False)
        self.optimizer.step()  # Allocates its state.
        self.optimizer.zero_grad()
        return found

    def _compile(self, seconds: Callable, passes: Sequence[Sequence[int]]) -> dict[str, Any]:
        eager = seconds(passes[0])
        for block in self.blocks:
            block.forward = torch.compile(block.forward, dynamic=True)
        self.lm_losses = torch.compile(_lm_losses, dynamic=True)
        first, compiled = sum(map(seconds, passes)), seconds(passes[0])
        # A later shape that needs another compilation must not pay for it while it is timed.
        torch.compiler.set_stance("eager_on_recompile")
        if compiled >= eager:
            self.lm_losses = _lm_losses
            for block in self.blocks:
                del block.forward
        return {
            "compiled": compiled < eager,
            "compile_seconds": first - compiled * len(passes),
            "compiled_speedup": eager / compiled,
        }

    def train(self, questions: Sequence[int], updates: int) -> int:
        self.model.train()
        self.tokens = 0
        ordered = sorted(questions, key=lambda n: max(self._lengths(n)))
        for update in np.array_split(ordered, updates):
            for some in self._passes(update.tolist(), self._lengths):
                self._backward(some, len(update))
            torch.nn.utils.clip_grad_norm_(self.trained, self.config.train.clip_norm)
            self.optimizer.step()
            self.optimizer.zero_grad()
        self._synchronise()
        return self.tokens

    @torch.inference_mode()
    def evaluate(self, questions: Sequence[int], reuse_cache: bool) -> dict[int, list[float]]:
        """With no language-model head. It runs eagerly: with no dropout, little is left to fuse."""
        self.model.eval()
        scores: dict[int, torch.Tensor] = {}
        with self._autocast(), torch.compiler.set_stance("force_eager"):
            if not reuse_cache:
                for some in self._passes(questions, self._lengths):
                    scores.update(zip(some, self._forward(some)[0], strict=True))
            else:
                scores = dict(self._with_cache(questions))
        return {n: each.tolist() for n, each in scores.items()}

    def _with_cache(self, questions: Sequence[int]) -> Iterator[tuple[int, torch.Tensor]]:
        """Reads each view of a dialogue once, and then all its questions' options together."""
        asking = defaultdict(list)
        for n in questions:
            first = self.sequences(n)[0]
            size = first.dialogue_size
            voices = first.speakers[:size] if "speakers" in self.extra else [0] * size
            asking[tuple(first.tokens[:size]), tuple(voices)].append(n)
        for views in self._passes(list(asking), lambda view: [len(view[0])]):
            tokens, speakers = (self._padded([list(view[k]) for view in views]) for k in (0, 1))
            cache = self._hidden(tokens, speakers, use_cache=True).past_key_values
            asked = [n for view in views for n in asking[view]]
            pairs = [
                (row, s)
                for row, view in enumerate(views)
                for n in asking[view]
                for s in self.sequences(n)
            ]
            flat, skipped = [s for _, s in pairs], [s.dialogue_size for _, s in pairs]
            cache.batch_select_indices(torch.tensor([row for row, _ in pairs], device=self.device))
            rest = self._padded([each.tokens[each.dialogue_size :] for each in flat])
            mask = torch.cat([self._padded([[1] * n for n in skipped]), torch.ones_like(rest)], 1)
            positions = self._padded([list(range(s.dialogue_size, len(s.tokens))) for s in flat])
            options = {"past_key_values": cache, "attention_mask": mask, "position_ids": positions}
            hidden = self._hidden(rest, 0 * rest, use_cache=True, **options)[0]
            yield from zip(
                asked, self._scores(hidden, rest, flat, skipped).view(len(asked), -1), strict=True
            )

    def _synchronise(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def device_peak_bytes(self) -> int:
        return torch.cuda.max_memory_allocated() if self.device == "cuda" else 0
