import contextlib
import dataclasses
import functools
import http.server
import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import jax
import numpy as np

import dream_jax
from dream_jax.data.types import Dialogue, Question
from dream_jax.nn import stacks

ROOT = Path(__file__).parent.parent
LLAMA_LORA = {
    "model.backbone": "tiny-llama",
    "model.prompt": "text",
    "model.score": "likelihood",
    "model.lora_rank": 4,
    "model.lm_weight": 0,
}


def tiny(overrides=None):
    return dream_jax.load_config("tiny", overrides)


def as_flags(overrides):
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def questions(turns, *asked, name="d"):
    """Each of `asked` is a question and its options, of which the first is right."""
    made = [Question.from_text(turns, text, options, 0) for text, *options in asked]
    dialogue = Dialogue(name, made[0].dialogue.turns)
    return [dataclasses.replace(each, dialogue=dialogue, index=n) for n, each in enumerate(made)]


def write_dream(path, some):
    rows = [
        {
            "dialogue_id": q.dialogue.id,
            "dialogue": list(map(str, q.dialogue.turns)),
            "question": q.text,
            "choice": q.options,
            "answer": None if q.label is None else q.options[q.label],
        }
        for q in some
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(rows))
    return path


def make_engine(config, some=()):
    from dream_jax.systems import new_learner
    from dream_jax.training.engine import Engine

    return Engine(new_learner(config, some))


def perturbed(engine, scale=0.05):
    """Parameters with no zeros or ones among them, which could hide a wrong formula."""
    rng = np.random.default_rng(0)
    return engine.placed(
        (name, (value + scale * rng.normal(size=value.shape)).astype("f"))
        for name, value in sorted(engine.learner.initial_values())
    )


def gradients(engine, params, frozen, examples, plan, accumulation=1):
    batch = engine.batch(examples, plan, accumulation)
    function = jax.jit(engine.gradients, out_shardings=engine.replicated)
    grads, metrics = function(params, frozen, batch, np.uint32(0), np.uint32(1))
    return jax.device_get((stacks.by_layer(grads), metrics))


def assert_trees_close(actual, expected, tolerance=1e-4):
    """Relative to each array's largest value. The floor is for gradients that are truly zero."""
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        limit = tolerance * max(np.abs(value).max(), 1e-2)
        np.testing.assert_allclose(actual[name], value, rtol=0, atol=limit, err_msg=name)


def start(*arguments, module="dream_jax.launch.main", devices=1, env=None, **options):
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ
        | {"JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": str(ROOT)}
        | (env or {}),
        **options,
    )


def finish(process, succeeds=True, timeout=400):
    try:
        output = process.communicate(timeout=timeout)[0]
    finally:
        process.kill()
    assert (process.returncode == 0) == succeeds, output
    return output


def command(*arguments, succeeds=True, **options):
    output = finish(start(*arguments, **options), succeeds)
    assert "Traceback" not in output, output
    return output


def cluster_flags(count=2):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        shared = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", f"--num_processes={count}"]
    return [[*shared, f"--process_id={n}"] for n in range(count)]


def start_pair(*arguments, **options):
    """Two real processes of two devices each."""
    return [start(*arguments, *flags, devices=2, **options) for flags in cluster_flags()]


def wait_for(condition, *processes, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        for process in processes:
            assert process.poll() is None or condition(), process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.002)


def saved_arrays(checkpoint):
    """Every array of a step's folder, read by Orbax alone."""
    import orbax.checkpoint as ocp

    arrays = {}
    for item in ("params", "optimizer"):
        reader, path = ocp.PyTreeCheckpointer(), Path(checkpoint) / item
        names = reader.metadata(path).item_metadata.tree
        as_numpy = dict.fromkeys(names, ocp.RestoreArgs(restore_type=np.ndarray))
        arrays |= {f"{item}/{k}": v for k, v in reader.restore(path, restore_args=as_numpy).items()}
    return arrays


def assert_identical(checkpoint, other):
    first, second = saved_arrays(checkpoint), saved_arrays(other)
    assert {k: v.tobytes() for k, v in first.items()} == {k: v.tobytes() for k, v in second.items()}


def logged(run, key):
    records = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
    return [(record["step"], record[key]) for record in records if key in record]


@contextlib.contextmanager
def serving(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(folder))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
