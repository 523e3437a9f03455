"""LoRA on the base SmolLM2-360M, starting from its zero-shot answers, sized for two CPU cores."""

from dream_jax.config import Config, ModelConfig, TrainConfig


def get_config() -> Config:
    return Config(
        model=ModelConfig(
            backbone="HuggingFaceTB/SmolLM2-360M",
            speaker_embedding=False,
            spell_speakers=True,
            prompt="text",
            score="likelihood",
            head_scale=2,
            lm_weight=0,
            dropout=0,
            lora_rank=16,
            lora_alpha=32,
        ),
        train=TrainConfig(
            max_steps=300,
            learning_rate=7e-4,
            schedule="cosine",
            warmup=0.05,
            eval_questions=200,
        ),
    )
