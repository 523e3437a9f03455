"""A run's whole life in a bucket. test_isolated.py runs this where only loopback exists."""

import asyncio
import contextlib
import fcntl
import itertools
import os
import socket
import struct
import sys
import threading
import types
from collections import defaultdict
from pathlib import Path

import pytest

import dream_jax
from dream_jax.errors import UserError
from dream_jax.evaluation.predictions import Predictions
from dream_jax.launch import main
from dream_jax.storage import files, locking, outputs
from dream_jax.storage.runs import Run
from dream_jax.training import runtime
from tests import helpers
from tests.storage.bucket import FAULTS, Bucket

DATA = "gs://lab/data"


def hurry():
    """Shortens the waits between a lease's beats, and between gcsfs's retries."""
    import gcsfs.retry

    gcsfs.retry.asyncio = types.SimpleNamespace(sleep=lambda _: asyncio.sleep(0.01))
    locking._HEARTBEAT_SECONDS = 1


@contextlib.contextmanager
def running(*arguments):
    process = helpers.start("command", *arguments, module=__spec__.name)
    try:
        yield process
    finally:
        process.kill()


def download(bucket, prefix, folder):
    for name, (content, _) in list(bucket.objects.items()):
        if name.startswith(prefix):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    return folder / prefix


def life_of_a_run(bucket, name, fail_every, unbroken, scratch):
    run, requests, faults = Run(f"gs://lab/{name}"), itertools.count(1), itertools.cycle(FAULTS)
    saving, killed = threading.Event(), threading.Event()

    def fault(method, path):
        if method != "GET" and path.endswith("20/commit_success.txt") and not killed.is_set():
            saving.set()
            killed.wait()
            return "dropped before"
        return next(faults) if next(requests) % fail_every == 0 else None

    bucket.fault = fault
    follow = f"--checkpoint={run.path}", "--steps=follow", f"--output={run.path}/dev"
    with (
        running("evaluate", f"--data={DATA}", *follow) as follower,
        running("train", f"--data={DATA}", "--config=tiny", f"--workdir={run.path}") as trainer,
    ):
        helpers.wait_for(saving.is_set, trainer, follower)
        locking._HEARTBEAT_SECONDS = 4
        with pytest.raises(UserError, match="Another trainer"):
            dream_jax.train(helpers.tiny(), DATA, run.path)
        trainer.kill()
        assert "Traceback" not in helpers.finish(trainer, succeeds=False)
        killed.set()
        assert "20" not in [each.name for each in run.step_folders()]
        assert any(each.startswith(f"{name}/checkpoints/20/params") for each in bucket.objects)

        locking._HEARTBEAT_SECONDS = 0.5
        assert dream_jax.train(helpers.tiny(), DATA, run.path)
        helpers.finish(follower)

    copy = download(bucket, name, scratch)
    helpers.assert_identical(copy / "checkpoints/20", unbroken / "checkpoints/20")
    assert helpers.logged(copy, "loss") == helpers.logged(unbroken, "loss")
    kept = [sorted(os.listdir(each / "checkpoints")) for each in (copy, unbroken)]
    assert kept[0] == kept[1] and not (copy / ".lease").exists()
    followed = Predictions.read(run.path / "dev/20")
    assert followed.metrics["accuracy"] == dict(helpers.logged(unbroken, "dev_accuracy"))[20]
    scored = dream_jax.evaluate(dream_jax.load(run.path / "checkpoints/20"), DATA)
    assert [list(row.scores) for row in scored.rows] == [row.scores for row in followed.rows]


def an_outage_ends_the_run_with_a_message(bucket):
    bucket.fault = lambda method, path: "503" if method != "GET" and "tfevents" in path else None
    with pytest.raises(UserError, match=r"Cannot write gs://lab/outage/tensorboard"):
        dream_jax.train(helpers.tiny(), DATA, "gs://lab/outage")


def only_our_own_files_are_replaced(bucket):
    bucket.put("theirs/flags.txt", b"notes")
    with pytest.raises(UserError, match=r"flags\.txt but no run\.json"):
        dream_jax.train(helpers.tiny(), DATA, "gs://lab/theirs")
    with pytest.raises(UserError, match="Cannot write in gs://mistyped"):
        outputs.claim_folder("gs://mistyped/run")


def a_lost_reply_fails_no_move(bucket):
    turns = defaultdict(lambda: itertools.cycle(["dropped after", None]))
    bucket.fault = lambda method, path: None if method == "GET" else next(turns[method, path])
    for name in ("file", "2/a", "2/deep/b", "20/a"):
        bucket.put(f"moves/{name}", name.encode())
    folder = files.as_path("gs://lab/moves")
    with files.replacing(folder / "file") as scratch:
        scratch.write_text("new")
    files.move(folder / "2", folder / "aside")
    left = {name[6:]: x for name, (x, _) in bucket.objects.items() if name.startswith("moves/")}
    assert left == {"file": b"new", "aside/a": b"2/a", "aside/deep/b": b"2/deep/b", "20/a": b"20/a"}


def scenarios(unbroken, scratch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as any_socket:  # SIOCSIFFLAGS with IFF_UP: a new loopback starts down.
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))
    bucket = Bucket()
    os.environ.update(bucket.environment())
    hurry()
    runtime.use_compilation_cache()
    for path in (helpers.ROOT / "dream_jax/data/sample").glob("*.json"):
        bucket.put(f"data/{path.name}", path.read_bytes())

    only_our_own_files_are_replaced(bucket)
    life_of_a_run(bucket, "stormy é+=1", 19, unbroken, scratch)
    assert all(bucket.injected[each] > 5 for each in FAULTS)
    print(dict(bucket.injected))
    a_lost_reply_fails_no_move(bucket)
    an_outage_ends_the_run_with_a_message(bucket)


if __name__ == "__main__":
    if sys.argv[1] == "command":
        del sys.argv[1]
        hurry()
        main.main()
    else:
        scenarios(*map(Path, sys.argv[1:]))
