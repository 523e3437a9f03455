"""Promises about the package as a whole."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys

import pytest

import dream_jax
from dream_jax.config import HARDWARE, READING, RUNTIME, config_names, flatten, unflatten
from dream_jax.evaluation.predictions import Predictions
from dream_jax.storage.runs import Run
from tests import helpers

# A module may import from the lines above its own, and from nothing beside or below it.
LAYERS = [
    "version errors console",
    "plugins",
    "config",
    "storage",
    "configs",
    "data",
    "evaluation nn",
    "training lexical",
    "knowledge",
    "boosting readers transformer",
    "decoder",
    "encoder",
    "prompting",
    "choice",
    "systems",
    "workflows",
    "report",
    "launch",
]
RELEASED = helpers.ROOT / "tests/released"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def test_imports_point_one_way():
    rank = {name: n for n, layer in enumerate(LAYERS) for name in layer.split()}
    # An export's score.py is written for PyTorch, and the package never imports it.
    paths = [p for p in (helpers.ROOT / "dream_jax").rglob("*.py") if p.stem != "exported_score"]
    assert len(paths) > 50
    for path in paths:
        own = path.relative_to(helpers.ROOT).with_suffix("").parts[1]
        for top, *rest in (name.split(".") for name in imports(path)):
            assert top not in ("torch", "transformers", "tensorflow", "pickle"), path
            assert top != "absl" or own == "launch", path
            if top == "dream_jax" and own not in ("__init__", rest[0]):
                assert rank[rest[0]] < rank[own], f"{path} imports {rest[0]}"


def test_the_network_knows_no_task_and_prompting_needs_no_jax():
    for path in (helpers.ROOT / "dream_jax/transformer").rglob("*.py"):
        assert not re.search("question|option|label|answer", path.read_text().lower()), path
    modules = [path.stem for path in (helpers.ROOT / "dream_jax/prompting").glob("[a-z]*.py")]
    lines = [f"import dream_jax.prompting.{name}" for name in modules]
    assert len(lines) > 5
    check = "\n".join([*lines, "import sys", "assert 'jax' not in sys.modules"])
    subprocess.run([sys.executable, "-c", check], cwd=helpers.ROOT, check=True)


def test_scoring_a_rule_waits_for_no_library_that_only_training_needs():
    check = (
        "import sys, dream_jax.workflows.evaluate\n"
        "assert not {'flax', 'orbax', 'tensorboardX', 'lightgbm'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", check], cwd=helpers.ROOT, check=True)


def test_no_import_runs_in_a_circle():
    """Imports inside functions count too."""
    paths = {}
    for path in (helpers.ROOT / "dream_jax").rglob("*.py"):
        parts = path.relative_to(helpers.ROOT).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path

    def module(name):
        return name if name in paths else name.rpartition(".")[0]

    needs = {name: set(map(module, imports(path))) & paths.keys() for name, path in paths.items()}
    assert sum(map(len, needs.values())) > len(needs)
    graphlib.TopologicalSorter(needs).prepare()


def test_importing_the_library_starts_no_device_and_the_documented_lines_run(tiny_run, tmp_path):
    shutil.copytree(tiny_run, tmp_path / "runs/quickstart")
    lines = re.search(
        r"```python\n(.*?)```", (helpers.ROOT / "docs/python.md").read_text(), re.DOTALL
    )[1]
    check = (
        "import dream_jax.training.loop, dream_jax.workflows.reproduce, jax._src.xla_bridge as x\n"
        "assert not x.backends_are_initialized()\n"
    )
    output = subprocess.check_output([sys.executable, "-c", check + lines], cwd=tmp_path, text=True)
    assert re.match(r"[01] \(", output)


def test_every_config_key_is_documented():
    page = (helpers.ROOT / "docs/configs.md").read_text()
    names, keys = (
        dict(re.findall(r"`([\w.]+)` ?([*†]*)", " ".join(re.findall(r"(?m)^\|[^|]*", part))))
        for part in page.split("## Keys")
    )
    assert sorted(names) == config_names()
    free, scoring = RUNTIME, READING + HARDWARE
    assert keys == {
        key: "*" * (key in free) + "†" * (key in scoring) for key in flatten(dream_jax.Config())
    }


def test_every_link_in_the_docs_leads_somewhere():
    for page in [*helpers.ROOT.glob("*.md"), *helpers.ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                slugs = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in slugs, (page.name, file, anchor)


@pytest.mark.parametrize("archive", sorted(RELEASED.glob("*.tar.gz")), ids=lambda path: path.name)
def test_what_a_release_wrote_still_opens_and_resumes(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    for run in tmp_path.glob("*/run.json"):
        saved = Predictions.read(run.parent / "dev")
        now = dream_jax.evaluate(dream_jax.load(run.parent), tmp_path / "data")
        assert now.metrics["data_hash"] == saved.metrics["data_hash"]
        for before, after in zip(saved.rows, now.rows, strict=True):
            assert after.scores == pytest.approx(before.scores, abs=1e-4)
    settings = Run(tmp_path / "decoder").experiment().settings
    longer = unflatten(settings | {"train.max_steps": 3})
    dream_jax.train(longer, tmp_path / "data", tmp_path / "decoder")
    assert [step for step, _ in helpers.logged(tmp_path / "decoder", "loss")] == [1, 2, 3]
