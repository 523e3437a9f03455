import csv
import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import helpers


def test_the_commands_of_the_study_page_run_as_printed(tmp_path):
    page = (helpers.ROOT / "docs/study.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("Training gbdtpp") == 8

    runs = tmp_path / "runs"
    result = json.loads((runs / "study/sweep.json").read_text())
    assert {path.parts[-3] for path in runs.glob("study/*/*/test")} == {result["winner"]}
    assert (runs / "study/sweep.md").read_text().count("\n| train.data_share=") == 4 + 1
    assert "features.speakers=False" in (runs / "report.html").read_text()

    # The table's probabilities are those of the sweep's scores, over the fitted temperature.
    (fitted,) = runs.glob("study/*/*/checkpoints/*/calibration.json")
    assert fitted.parts[-5] == result["winner"]
    temperature = json.loads(fitted.read_text())["temperature"]
    lines = (fitted.parents[2] / "dev/predictions.jsonl").read_text().splitlines()
    with (runs / "answers.csv").open(encoding="utf-8-sig", newline="") as file:
        for row, line in zip(csv.DictReader(file), lines, strict=True):
            powers = [math.exp(score / temperature) for score in json.loads(line)["scores"]]
            assert float(row["probability"]) == pytest.approx(max(powers) / sum(powers), abs=1e-4)
    assert temperature != pytest.approx(1, abs=0.1)
