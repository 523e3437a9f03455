"""A learner on a mesh: its sharded state, its compiled training step and its scoring."""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec
from tqdm import tqdm

from dream_jax.config import MeshConfig
from dream_jax.data.types import Answer
from dream_jax.errors import DivergedError
from dream_jax.nn import stacks
from dream_jax.nn.batches import BatchPlan, Examples
from dream_jax.nn.dropout import Dropout
from dream_jax.nn.learner import Batch, Learner, Params
from dream_jax.nn.placement import ROW_AXES
from dream_jax.training import sharding
from dream_jax.training.chips import compiler_options
from dream_jax.training.objectives import Model, objective_of
from dream_jax.training.optimizer import optimizer_of
from dream_jax.training.programs import Programs

Metrics = dict[str, jax.Array]


class State(NamedTuple):
    """What a step changes. Frozen parameters travel beside it."""

    params: Params
    optimizer: optax.OptState


def _norm(grads: Params) -> jax.Array:
    """One reduction for each shape, where unrolled layers would need hundreds of tiny ones."""
    squares: dict[tuple[int, ...], jax.Array] = {}
    for each in grads.values():
        squares[each.shape] = squares.get(each.shape, 0) + jnp.square(each)
    return jnp.sqrt(sum(each.sum() for each in squares.values()))


class Engine:
    def __init__(
        self,
        learner: Learner,
        devices: Sequence[jax.Device] | None = None,
        mesh: MeshConfig | None = None,
        steps: int = 0,
    ):
        """The `steps` that it will take decide whether layers are stacked and scanned."""
        self.learner, self.config = learner, learner.config.train
        self.mesh = sharding.make_mesh(
            mesh or learner.config.mesh, learner.shapes, learner.tensor_parallel_limit, devices
        )
        self.device = self.mesh.devices.flat[0]
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self._by_rows = NamedSharding(self.mesh, PartitionSpec(None, ROW_AXES))
        self._objective = objective_of(learner.config)
        self._init_optimizer = optimizer_of(learner.config, self.config.learning_rate).init
        self._row_devices = sharding.row_devices(self.mesh)

        self._shapes = dict(learner.shapes)
        for name in learner.stacks(steps, self._row_devices):
            layers = [self._shapes.pop(member) for member in stacks.members(name)]
            self._shapes[name] = (len(layers), *layers[0])
        self.scans = any(map(stacks.is_stack, self._shapes))
        self._frozen = sorted(n for n in self._shapes if stacks.members(n)[0] in learner.frozen)

        # Shapes, types and shardings, with no memory behind them.
        params = {
            name: self._sharded(name, jax.ShapeDtypeStruct(self._shapes[name], np.float32))
            for name in sorted(self._shapes.keys() - self._frozen)
        }
        named = params | stacks.by_layer(params)

        def beside_its_parameter(path: tuple, leaf: Any) -> Any:
            owners = (named.get(getattr(key, "key", "")) for key in path)
            alike = (
                each.sharding for each in owners if each is not None and each.shape == leaf.shape
            )
            return leaf.update(sharding=next(alike, self.replicated))

        optimizer = jax.eval_shape(self._init_optimizer, params)
        optimizer = jax.tree.map_with_path(beside_its_parameter, optimizer)
        self.abstract_state = State(params, optimizer)
        self._state_shardings = jax.tree.map(lambda leaf: leaf.sharding, self.abstract_state)

        options = compiler_options(self.device.platform)
        self.train_step = Programs(
            self._train_step,
            batch_argument=2,
            in_shardings=(None, None, self._by_rows, None, None, None),
            out_shardings=(self._state_shardings, self.replicated),
            donate_argnums=0,
            compiler_options=options,
        )
        self.score_step = Programs(
            self._score_step,
            batch_argument=1,
            in_shardings=(None, self._by_rows),
            out_shardings=self.replicated,
            compiler_options=options,
        )

    def _sharding(self, name: str, part: Any) -> NamedSharding:
        """A part of another shape than its parameter's, such as int8's scales, is small."""
        is_whole = part.shape == tuple(self._shapes.get(name, self.learner.shapes.get(name, ())))
        return sharding.parameter_sharding(self.mesh, name) if is_whole else self.replicated

    def _sharded(self, name: str, abstract: Any) -> Any:
        return jax.tree.map(lambda x: x.update(sharding=self._sharding(name, x)), abstract)

    @functools.cached_property
    def abstract_frozen(self) -> dict[str, Any]:
        """In the types that the learner expects them to have."""

        def abstract(name: str) -> Any:
            first = stacks.members(name)[0]
            held = functools.partial(self.learner.held, first)
            stored = jax.ShapeDtypeStruct(self._shapes[name], self.learner.stored_dtype(first))
            return self._sharded(
                name, jax.eval_shape(held if first == name else jax.vmap(held), stored)
            )

        return {name: abstract(name) for name in self._frozen}

    def place(self, name: str, value: np.ndarray) -> Any:
        """Reads a parameter straight into its shards."""
        if name not in self.learner.frozen:
            return sharding.place(value, self._sharding(name, value), np.dtype(np.float32))
        held = self.learner.held(name, value)
        return jax.tree.map(lambda x: sharding.place(x, self._sharding(name, x), x.dtype), held)

    def placed(self, values: Iterable[tuple[str, np.ndarray]]) -> tuple[Params, Params]:
        """The trained and the frozen parameters among these, which have their layers' own names."""
        found = {name: self.place(name, value) for name, value in values}

        def take(abstract: Mapping[str, Any]) -> Params:
            given = {name: x for name, x in abstract.items() if stacks.members(name)[0] in found}
            return stacks.stacked(found, given)

        return take(self.abstract_state.params), take(self.abstract_frozen)

    def initial_parameters(self, frozen_only: bool = False) -> tuple[Params, Params]:
        return self.placed(self.learner.initial_values(frozen_only))

    def new_state(self, params: Params) -> State:
        init = jax.jit(self._init_optimizer, out_shardings=self._state_shardings.optimizer)
        return State(params, init(params))

    def _grid(self, plan: BatchPlan, accumulation: int) -> tuple[int, int]:
        rows = math.ceil(plan.size / (accumulation * self._row_devices)) * self._row_devices
        return math.ceil(plan.size / rows), rows

    def idle_share(self, plans: Sequence[BatchPlan]) -> float:
        """The share of the work that goes on rows which are there only to divide these evenly."""
        slots = sum(math.prod(self._grid(p, self.config.accumulation)) * p.length for p in plans)
        return 1 - sum(plan.size * plan.length for plan in plans) / slots

    def abstract_batch(
        self, examples: Examples, plan: BatchPlan, accumulation: int
    ) -> dict[str, jax.ShapeDtypeStruct]:
        grid = self._grid(plan, accumulation)
        placement = self._by_rows if jax.process_count() > 1 else None
        return {
            name: jax.ShapeDtypeStruct((*grid, *empty.shape[1:]), empty.dtype, sharding=placement)
            for name, empty in examples.arrays([()], plan.length).items()
        }

    def abstract_arguments(self, examples: Examples, plan: BatchPlan, trains: bool) -> tuple:
        """Of `train_step`, or else of `score_step`."""
        batch = self.abstract_batch(examples, plan, self.config.accumulation if trains else 1)
        if not trains:
            return self.abstract_state.params | self.abstract_frozen, batch
        scalars = (jax.ShapeDtypeStruct((), dtype) for dtype in (np.uint32, np.uint32, np.float32))
        return self.abstract_state, self.abstract_frozen, batch, *scalars

    def prepare(self, examples: Examples, plans: Iterable[BatchPlan], trains: bool) -> None:
        """Starts compiling the programs that these batches need, in the order of their use."""
        step = self.train_step if trains else self.score_step
        for plan in {(plan.size, plan.length): plan for plan in plans}.values():
            step.prepare(*self.abstract_arguments(examples, plan, trains))

    def batch(self, examples: Examples, plan: BatchPlan, accumulation: int = 1) -> dict[str, Any]:
        """Each field is [micro-batches, rows, ...], with empty rows to divide it evenly."""
        grid = self._grid(plan, accumulation)
        numbers = np.arange(math.prod(grid)).reshape(grid)
        # This host builds only its own devices' rows.
        places = self._by_rows.addressable_devices_indices_map(grid).values()
        own = np.unique([numbers[place] for place in places])
        rows = [plan.rows[n] if n < len(plan.rows) else () for n in own]
        fields = {
            name: values.reshape(len(numbers), -1, *values.shape[1:])
            for name, values in examples.arrays(rows, plan.length).items()
        }
        if jax.process_count() == 1:  # The step places these faster than any call before it.
            return fields
        return {
            name: jax.make_array_from_process_local_data(self._by_rows, x, (*grid, *x.shape[2:]))
            for name, x in fields.items()
        }

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        """Shows the model its mesh. An accelerator would take float32 products in fewer bits."""
        is_exact = self.learner.dtype == np.float32 and self.device.platform != "cpu"
        with (
            jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh),
            jax.default_matmul_precision("highest") if is_exact else contextlib.nullcontext(),
        ):
            yield

    def gradients(
        self, params: Params, frozen: Params, batch: Batch, seed: jax.Array, step: jax.Array
    ) -> tuple[Params, Metrics]:
        """Means over the real questions of the global batch, however its rows are divided."""
        questions = self.learner.denominator(batch)
        micro_batches, rows = next(iter(batch.values())).shape[:2]
        step_key = jax.random.fold_in(jax.random.key(seed), step)
        keys = jax.vmap(lambda row: jax.random.bits(jax.random.fold_in(step_key, row)))(
            jnp.arange(micro_batches * rows)
        ).reshape(micro_batches, rows)

        def loss(params: Params, micro: Batch, key_B: jax.Array) -> tuple[jax.Array, Metrics]:
            dropout = Dropout(key_B, jax.random.bits(step_key, (1,)))
            model = Model(self.learner, params, frozen, micro, dropout)
            sums = self._objective(model, self.learner.config)
            means = {name: total / questions for name, total in sums.items()}
            return means["loss"], means

        def one(inputs: tuple[Batch, jax.Array]) -> tuple[Params, Metrics]:
            with self._tracing():
                return jax.grad(loss, has_aux=True)(params, *inputs)

        first = jax.tree.map(lambda x: x[0], (batch, keys))
        if micro_batches == 1:
            grads, metrics = one(first)
        else:
            (grads, metrics), _ = jax.lax.scan(
                lambda total, inputs: (optax.tree.add(total, one(inputs)), None),
                optax.tree.zeros_like(jax.eval_shape(one, first)),
                (batch, keys),
            )
        return grads, metrics | {"questions": questions}

    def _train_step(
        self,
        state: State,
        frozen: Params,
        batch: Batch,
        seed: jax.Array,
        step: jax.Array,
        learning_rate: jax.Array,
    ) -> tuple[State, Metrics]:
        grads, metrics = self.gradients(state.params, frozen, batch, seed, step)
        with jax.named_scope("optimiser"):
            norm = _norm(grads)
            if self.config.clip_norm:
                grads = optax.tree.scale(jnp.minimum(1, self.config.clip_norm / norm), grads)
            update = optimizer_of(self.learner.config, learning_rate).update
            updates, optimizer = update(grads, state.optimizer, state.params)
            params = optax.tree.add(state.params, updates)
        metrics |= {"gradient_norm": norm, **self.learner.work(batch)}
        return State(params, optimizer), metrics

    def _score_step(self, params: Params, batch: Batch) -> jax.Array:
        rows = {name: values[0] for name, values in batch.items()}
        with self._tracing():
            return self.learner.scores(params, rows)

    def scoring_plans(self, examples: Examples) -> list[BatchPlan]:
        rows = max(math.ceil(self.config.rows / self.config.accumulation), self._row_devices)
        return examples.plan(rows, self.config.row_length, None)

    def answer_batches(
        self, params: Params, examples: Examples, plans: Sequence[BatchPlan]
    ) -> Iterator[dict[int, Answer]]:
        """For each plan, its answers by their questions' numbers. Every host gets them all."""
        pending = (self.score_step(params, self.batch(examples, plan)) for plan in plans)
        upcoming = next(pending, None)
        for plan in plans:
            # The next batch is under way while the host reads this one.
            scores, upcoming = upcoming, next(pending, None)
            rows = zip(plan.rows, np.asarray(scores), strict=False)
            answers = dict(pair for row in rows for pair in examples.answers(*row))
            if not all(math.isfinite(x) for each in answers.values() for x in each.scores):
                raise DivergedError("The model's scores are not finite: its training has diverged.")
            yield answers

    def answer(self, params: Params, examples: Examples) -> list[Answer]:
        """Scores every question once."""
        plans = self.scoring_plans(examples)
        # None shows a bar only on a terminal.
        quiet = True if jax.process_index() or len(plans) == 1 else None
        batches = self.answer_batches(params, examples, plans)
        shown = tqdm(batches, "scoring", len(plans), unit="batch", leave=False, disable=quiet)
        answers = dict(pair for batch in shown for pair in batch.items())
        return [answers[n] for n in range(len(answers))]
