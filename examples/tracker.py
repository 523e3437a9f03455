"""A watcher: it gets the config, each record and the end, of training and of evaluation.

This one appends them to tracked.jsonl, or to the file that $TRACKER_FILE names. For Weights &
Biases, put `wandb.init(config=config)`, `run.log(values)` and `run.finish()` in its three methods.

A file that only watches is no part of a run. Add or drop it when you resume, and open the
checkpoints without it. If it fails, you get a warning and the work goes on.

  dream-jax train --config=tiny --plugin=examples/tracker.py --data=sample --workdir=runs/tracked
  dream-jax evaluate --checkpoint=runs/tracked --plugin=examples/tracker.py --data=sample
"""

import json
import os
from typing import Any

from dream_jax import Plugin


class Tracker:
    def __init__(self, job: str, config: dict[str, Any], folder: str | None):
        """`job` is train or evaluate. A resumed run starts again, with the same folder."""
        self.about = {"job": job, "name": config["name"], "folder": folder}
        self.send("start", config)

    def record(self, values: dict[str, Any]) -> None:
        """A line of a run's metrics.jsonl, or an evaluation's metrics.json."""
        self.send("record", values)

    def end(self, outcome: str) -> None:
        """`outcome` is finished, stopped or failed."""
        self.send("end", outcome)

    def send(self, event: str, content: object) -> None:
        with open(os.environ.get("TRACKER_FILE", "tracked.jsonl"), "a", encoding="utf-8") as file:
            print(json.dumps(self.about | {"event": event, "content": content}), file=file)


PLUGIN = Plugin(watchers=[Tracker])
