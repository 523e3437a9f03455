"""That the benchmarks compare like with like. Nothing here asserts a speed."""

import pkgutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dream_jax
from benchmarks.measuring import Isolated
from tests import helpers

pytest.importorskip("torch", reason="install the torch extra")
pytest.importorskip("peft", reason="install the torch extra")

UPPER_LORA = helpers.LLAMA_LORA | {"model.frozen_layers": 1, "model.speaker_embedding": False}


@pytest.mark.parametrize(
    "model", [{}, helpers.LLAMA_LORA, UPPER_LORA], ids=["gpt2", "llama-lora", "upper-lora"]
)
def test_the_peer_computes_our_scores_with_and_without_its_cache(model, sample):
    from benchmarks.peer import Peer

    config, asked = helpers.tiny(model), sample[:8]
    engine, peer = helpers.make_engine(config), Peer(config, asked)
    params, frozen = engine.initial_parameters()
    assert sum(x.numel() for x in peer.trained) == sum(x.size for x in params.values())
    ours = np.array(
        [a.scores for a in engine.answer(params | frozen, engine.learner.encode(asked))]
    )

    def theirs(reuse_cache):
        return np.array([s for _, s in sorted(peer.evaluate(range(8), reuse_cache).items())])

    for reuse_cache in (False, True):
        np.testing.assert_allclose(theirs(reuse_cache), ours, atol=1e-4)
    peer.train(range(8), updates=1)
    assert np.abs(theirs(False) - ours).max() > 1e-3


def test_the_encoders_peer_computes_the_published_forms_scores(sample):
    from benchmarks.encoder_peer import EncoderPeer

    settings = {"model.backbone": "tiny-bert", "model.share_dialogue": False, "model.lora_rank": 0}
    settings |= {"model.spell_speakers": False, "model.head_init": 5, "model.frozen_layers": 0}
    config, asked = dream_jax.load_config("encoder", settings), sample[:8]
    theirs = sorted(EncoderPeer(config, asked).evaluate(range(8), reuse_cache=False).items())
    ours = np.array([each.scores for each in dream_jax.load(config).answer(asked)])
    assert np.ptp(ours, axis=1).min() > 1e-3
    np.testing.assert_allclose([scores for _, scores in theirs], ours, atol=1e-4)


def test_without_speakers_the_peers_cache_reads_a_dialogue_once(sample):
    from benchmarks.peer import Peer

    first = next(q for q in sample if q.target)
    other = next(q for q in sample if q.dialogue == first.dialogue and q.target != first.target)
    peer = Peer(helpers.tiny(UPPER_LORA), [first, other])
    peer.evaluate([0, 1], reuse_cache=True)
    rests = [len(s.tokens) - s.dialogue_size for n in (0, 1) for s in peer.sequences(n)]
    assert peer.tokens == peer.sequences(0)[0].dialogue_size + len(rests) * max(rests)


@pytest.mark.parametrize(
    "model",
    [{}, helpers.LLAMA_LORA | {"model.scan_layers": True}],
    ids=["gpt2", "scanned-llama-lora"],
)
def test_both_sides_of_the_precision_benchmark_round_the_same_gradient(model, sample):
    from benchmarks import precision

    found = precision.compare(helpers.tiny(model), sample, rows=1, length=256)
    assert found["float32_lengths_ratio"] == pytest.approx(1, abs=1e-4)
    assert 1e-4 < found["ours"] < 0.1 and 1e-4 < found["autocast"] < 0.1


class InProcess(Isolated):
    """A new process would spend most of the test on its imports."""

    def __init__(self, name, *arguments):
        self.subject = pkgutil.resolve_name(name)(*arguments)

    def timed(self, method, *arguments):
        return 1.0, getattr(self.subject, method)(*arguments)

    def peak_gib(self):
        return 0.0

    def close(self):
        pass


def test_the_gpu_benchmark_runs_on_a_cpu_at_a_tiny_size(tmp_path, monkeypatch):
    from benchmarks import ask, gpu, training_speed

    for module in (gpu, ask, training_speed):
        monkeypatch.setattr(module, "Isolated", InProcess)
    monkeypatch.setattr(gpu, "ThreadPoolExecutor", lambda: ThreadPoolExecutor(1))
    monkeypatch.setattr("torch.compile", lambda function, **_: function)  # It takes a minute.
    monkeypatch.setattr("dream_jax.training.runtime.keep_freed_memory", lambda **_: None)
    results = dict(gpu.measure("sample", tmp_path, ["checks", "lora", "ask", "encoder"], tiny=True))
    assert not [each for each in results.values() if not each.get("passed", True)]
    assert results["checks"]["gpu"]["gradient_errors"]["bfloat16 xla"] > 1e-4
    assert results["lora"]["gain_from_packing"] > 2
    assert 1 <= results["encoder"]["published"]["gain_from_packing"] < 1.2
    assert results["encoder"]["shared"]["gain_from_packing"] > 2
    assert results["ask"]["difference"]["high"] < 1e-3


def test_the_papers_recipe_follows_pytorchs_loss_for_thirty_steps(tmp_path, sample):
    from benchmarks.loss_curve import both_curves, recipe
    from tests.decoder.random_models import random_model

    random_model("openai-gpt", tmp_path)
    config = recipe({"model.backbone": tmp_path, "train.learning_rate": 1e-3})
    ours, theirs = both_curves(config, sample[:6], steps=30)
    assert ours[-1] < ours[0] - 0.3
    np.testing.assert_allclose(ours, theirs, atol=1e-3, rtol=0)
