"""The network and its heads, as the training loop sees them."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from dream_jax.choice.backbone import Backbone, load_backbone
from dream_jax.choice.heads import heads_of
from dream_jax.choice.layout import FIELDS
from dream_jax.choice.losses import weighted_terms
from dream_jax.choice.outputs import Outputs, spans_of
from dream_jax.choice.packing import PackedTrees
from dream_jax.choice.parameters import Parameters, refuse_repeats
from dream_jax.config import Config
from dream_jax.data.types import Question
from dream_jax.decoder.vocabulary import token_log_probs
from dream_jax.encoder.pooler import Pooler
from dream_jax.errors import UserError
from dream_jax.nn import placement, stacks
from dream_jax.nn.dropout import Dropout
from dream_jax.nn.learner import Batch, Params, Pass
from dream_jax.nn.parameters import Blueprint
from dream_jax.prompting.marks import token_fields
from dream_jax.prompting.prompter import PairPrompter, Prompter
from dream_jax.prompting.trees import PARTS
from dream_jax.transformer import ops
from dream_jax.transformer.adapters import adapter_of
from dream_jax.transformer.network import Network

_FEWEST_SCANNED = 4  # Layers. Fewer compile no faster in a scan.
_MOST_SCANNED_ON_A_CPU = 10**9  # Parameters. A scan takes a 1.7B model past 13 GiB.
# Steps x (tokens on a device + width) x width, past which unrolled layers make the shorter job.
# A scanned step takes about 8% longer on two CPU cores, and 20% by the model of an H100.
_REPAYS_UNROLLING = {"cpu": 2e8, "accelerator": 2e10}


class ChoiceLearner(Parameters):
    def __init__(self, config: Config, backbone: Backbone, device: Any = None):
        """`device` is one of those that it will run on, which settles each `auto` in the config."""
        self.config, self.backbone, device = config, backbone, device or jax.devices()[0]
        model, arch = dataclasses.replace(config.model), backbone.architecture
        if model.frozen_layers >= arch.layers:
            raise UserError(f"config.model.frozen_layers must be under {arch.layers}.")
        if model.dtype == "auto":
            model.dtype = "float32" if device.platform == "cpu" else "bfloat16"
        self.dtype = jnp.dtype(model.dtype)
        self.ops, why_not = ops.choose(model, device, arch)
        self.adapter = adapter_of(config)
        self.remarks = [f"Attention trains unfused, in XLA: {why_not}."] if why_not else []
        self.pooler = None if arch.causal else Pooler(backbone.config, arch)
        self.prompter = (PairPrompter if self.pooler else Prompter)(backbone, config)
        self._platform = device.platform
        self._network = functools.partial(
            Network, arch, model, self.prompter.added_tokens, self.ops, self.adapter
        )
        self._stacked = Blueprint(functools.partial(self._network, stacked=True))
        stacked = self._stacked.shapes.items()
        self.network_shapes = {x: shape for name, shape in stacked for x in stacks.members(name)}
        self.fields, self.heads = token_fields(config), heads_of(config, self.pooler)
        self.terms = weighted_terms(config)
        if self.pooler and (self._scores_log_probs or self._loses_log_probs):
            raise UserError(f"{backbone.name} is an encoder, and gives a plug-in no log_prob_BT.")
        refuse_repeats([*FIELDS, *(name for name, _ in self.prompter.carried)])
        self._declare_parameters()
        self.tensor_parallel_limit = math.gcd(*(layer.kv_heads for layer in arch.by_layer()))
        self.resources = self.prompter.resources

    @classmethod
    def new(cls, config: Config, questions: Sequence[Question]) -> "ChoiceLearner":
        return cls(config, load_backbone(config))

    @classmethod
    def saved(cls, config: Config, record: dict[str, Any]) -> "ChoiceLearner":
        return cls(config, Backbone.from_json(record, config))

    def to_json(self) -> dict[str, Any]:
        return self.backbone.to_json()

    @functools.cached_property
    def blueprint(self) -> Blueprint:
        """With a block for each layer, which takes a while to build."""
        return Blueprint(self._network)

    def stacks(self, steps: int, row_devices: int) -> list[str]:
        scans = self.config.model.scan_layers
        if scans is None:
            scans = self._gains_from_a_scan(steps, row_devices)
        return list(filter(stacks.is_stack, self._stacked.shapes)) if scans else []

    def _gains_from_a_scan(self, steps: int, row_devices: int) -> bool:
        """A scan compiles one layer for all, but each step then copies weights and activations."""
        train, arch = self.config.train, self.backbone.architecture
        if arch.layers < _FEWEST_SCANNED:
            return False
        copied = steps * (train.rows * train.row_length / row_devices + arch.width) * arch.width
        if self._platform != "cpu":
            return copied < _REPAYS_UNROLLING["accelerator"]
        if any(layer.memory for layer in arch.by_layer()):
            return True  # Unrolled, a 0.8B's recurrent layers take 12 GiB of scratch, and not 4.
        size = sum(map(math.prod, self.shapes.values()))
        return copied < _REPAYS_UNROLLING["cpu"] and size < _MOST_SCANNED_ON_A_CPU

    def encode(self, questions: Sequence[Question]) -> PackedTrees:
        return PackedTrees(self.prompter, questions, few_shapes=self._platform != "cpu")

    def forward(self, params: Params, batch: Batch, dropout: Dropout, every_token: bool) -> Outputs:
        """Without `every_token` only options get log-probabilities, and the table no gradient."""
        params, token_BT = params | self._tables(params, dropout), batch["token"]
        blueprint = self._stacked if any(map(stacks.is_stack, params)) else self.blueprint
        network = blueprint.bind(params)
        if self.config.plugins:  # Only they read a layer's parameters by name.
            params = stacks.by_layer(params)
        marks_BTD: Any = sum(self._mark_vectors(params, name)[batch[name]] for name in self.fields)
        marks_BTD += batch.get("offset_BTD", 0)
        recompute = self._recomputes(*token_BT.shape)
        # A pair's second text is the question and the option, less any classification token.
        segment_BT = (batch["part"] >= PARTS.index("question")) & (batch["position"] > 0)
        segment_BT &= self.backbone.second_segment
        hidden = network(token_BT, spans_of(batch), dropout.at(0), marks_BTD, recompute, segment_BT)

        log_prob_BT = jnp.full(token_BT.shape, jnp.nan)
        if every_token or self._scores_log_probs:
            narrow_BTD = hidden.final_BTD.astype(self.dtype)
            parent_BTD = jax.vmap(lambda row, parent: row[parent])(narrow_BTD, batch["parent"])
            needed_BT = None if every_token else batch["option_weight"] > 0
            log_prob_BT = token_log_probs(
                self.ops,
                parent_BTD,
                network.output_table,
                token_BT,
                needed_BT,
                self._scores_log_probs,
                self.backbone.architecture.logit_cap,
            )
        final_BTD, plain_BTD = hidden
        score_BT = jnp.zeros(token_BT.shape)
        outputs = Outputs(batch, params, dropout, final_BTD, plain_BTD, log_prob_BT, score_BT)
        for n, head in enumerate(self.heads.values(), start=1):
            if head.score:
                score_BT = head.score(outputs._replace(dropout=dropout.at(n)), self.config)
                outputs = outputs._replace(score_BT=outputs.score_BT + score_BT)
        return outputs

    def _tables(self, params: Params, dropout: Dropout) -> Params:
        """The embedding tables that this step reads in place of the stored ones."""
        tables, model = {}, self.config.model
        for name in self.grown:
            rows_ND = params[f"added_{name}"]
            tables[name] = params[name].astype(jnp.float32).at[-len(rows_ND) :].add(rows_ND)
        for site, name in enumerate(["tokens", "positions", "segments", *self.fields]):
            if model.table_dropout and name in params:
                tables[name] = dropout.of_table(tables.get(name, params[name]), model.dropout, site)
        return tables

    def _mark_vectors(self, params: Params, field: str) -> jax.Array:
        """Mark 0 adds nothing, except in the paper's released code, where it adds token 0."""
        if field == "speakers" and self.config.model.speaker_method == "three_segments":
            return jnp.concatenate([params["tokens"][:1], params[field]])
        return jnp.pad(params[field], ((1, 0), (0, 0)))

    @property
    def _loses_log_probs(self) -> bool:
        return any(term.reads_log_probs for _, term in self.terms.values())

    def _recomputes(self, rows: int, length: int) -> bool:
        """The rare batch that long rows make larger would else set the whole run's peak memory."""
        train, devices = self.config.train, math.prod(map(placement.axis_size, placement.ROW_AXES))
        usual = math.ceil(train.rows / (train.accumulation * devices)) * devices * train.row_length
        return self.config.model.remat or (length > train.row_length and rows * length > usual)

    def scores(self, params: Params, batch: Batch) -> jax.Array:
        return self.forward(params, batch, Dropout(), every_token=False).score_BT

    def losses(self, params: Params, batch: Batch, dropout: Dropout) -> dict[str, jax.Array]:
        return self.run(params, batch, dropout, None).losses

    def run(
        self, params: Params, batch: Batch, dropout: Dropout, offset_BTD: jax.Array | None
    ) -> Pass:
        if offset_BTD is not None:
            batch = batch | {"offset_BTD": offset_BTD}
        table_trains = "tokens" not in self.frozen or bool(self.grown)
        every_token = self._loses_log_probs or (self._scores_log_probs and table_trains)
        outputs = self.forward(params, batch, dropout, every_token)
        totals = {name: term.total(outputs, self.config) for name, (_, term) in self.terms.items()}
        loss = sum((self.terms[name][0] * total for name, total in totals.items()), jnp.zeros(()))
        counts = {"accuracy": outputs.right_answers(), "asked": batch["target"].sum()}
        return Pass({"loss": loss, **totals, **counts}, outputs)

    def denominator(self, batch: Batch) -> jax.Array:
        """A text with no questions counts as one."""
        return jnp.maximum(batch["weight"].sum().round().astype(int), 1)

    def work(self, batch: Batch) -> dict[str, jax.Array]:
        """As docs/performance.md defines it. Padding and recomputation are not useful."""
        model, layers = self.config.model, self.backbone.architecture.by_layer()
        unreached = 0 if self.grown else model.frozen_layers  # By any gradient.

        def per_token(name: str) -> float:
            is_unreached = name.startswith("blocks.") and int(name.split(".")[1]) < unreached
            passes = 1 if is_unreached else 2 if name in self.frozen else 3
            return 2.0 * passes * math.prod(self.shapes[name])

        matrices = [x for x, shape in self.shapes.items() if "blocks." in x and len(shape) == 2]
        is_real = batch["part"] > 0
        tokens = is_real.sum(dtype=float)
        attended = (batch["end"] - batch["first"]).sum(dtype=float, where=is_real)
        flop = tokens * sum(map(per_token, matrices))
        widths = [0 if each.memory else each.heads * each.head_size for each in layers]
        flop += attended * (12 * sum(widths) - 8 * sum(widths[:unreached]))
        if model.lm_weight or model.score == "likelihood":
            predicted = batch["weight" if model.lm_weight else "option_weight"] > 0
            flop += predicted.sum(dtype=float) * per_token("tokens")
        return {"tokens": tokens, "fill": is_real.mean(), "flop": flop}
