import gc
import importlib.metadata
import os
import tempfile
from pathlib import Path

import pytest

# Set before JAX starts, and inherited by every process that a test launches.
_SCRATCH = tempfile.TemporaryDirectory(prefix="dream_jax_tests")
os.environ.setdefault("DREAM_JAX_CACHE", _SCRATCH.name)
os.environ["TFDS_DATA_DIR"] = f"{_SCRATCH.name}/tfds"
os.environ["JAX_PLATFORMS"] = "cpu"
# Tiny models spend their time in compiling. XLA dies of a flag that a later release has dropped.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if importlib.metadata.version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] += (
        " --xla_cpu_use_fusion_emitters=false --xla_llvm_disable_expensive_passes=true"
        " --xla_cpu_parallel_codegen_split_count=1"
    )
gc.set_threshold(100_000)  # Each full collection walks all that JAX and PyTorch have loaded.
# No test may reach the real addresses. Those that download start a server of their own.
os.environ["DREAM_JAX_DREAM_URL"] = "http://127.0.0.1:1"
os.environ["DREAM_JAX_KNOWLEDGE_URL"] = "http://127.0.0.1:1"

import hypothesis  # noqa: E402
import numpy as np  # noqa: E402

import dream_jax  # noqa: E402
from dream_jax.training import runtime  # noqa: E402
from tests import helpers  # noqa: E402

runtime.use_compilation_cache()
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("DREAM_JAX_DATA"):
        pytest.skip("set DREAM_JAX_DATA to a folder that holds dream/ and knowledge/")
    return Path(os.environ["DREAM_JAX_DATA"])


@pytest.fixture(scope="session")
def sample():
    return dream_jax.load_questions("sample", "train")


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run of the `tiny` config. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("runs") / "tiny"
    dream_jax.train(helpers.tiny(), "sample", folder)
    return folder


@pytest.fixture(scope="session")
def knowledge(sample, tmp_path_factory):
    """Config overrides that name small knowledge files, made from the sample's own words."""
    folder, rng = tmp_path_factory.mktemp("knowledge"), np.random.default_rng(0)
    lines = [" ".join([*map(str, q.dialogue.turns), *q.options]) for q in sample]
    words = sorted({word for line in lines for word in line.lower().split() if word.isalpha()})
    contents = {
        "vectors": [" ".join([word, *map(str, rng.normal(size=8).round(3))]) for word in words],
        "conceptnet": [
            f"/a/x\t/r/{rng.choice(['IsA', 'UsedFor'])}\t/c/en/{head}\t/c/en/{tail}\t{{}}"
            for head, tail in rng.choice(words, (9000, 2))
        ],
        "corpus": lines,
    }
    for name, content in contents.items():
        (folder / f"{name}.txt").write_text("\n".join(content))
    return {f"knowledge.{name}": str(folder / f"{name}.txt") for name in contents}
