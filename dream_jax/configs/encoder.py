"""LoRA on RoBERTa-large, starting from its entailment head, with each dialogue read once."""

from dream_jax.config import Config, ModelConfig, TrainConfig


def get_config() -> Config:
    return Config(
        model=ModelConfig(
            backbone="FacebookAI/roberta-large-mnli",
            speaker_embedding=False,
            spell_speakers=True,
            prompt="pair",
            head_scale=1,
            head_init=0.02,
            lm_weight=0,
            dropout=0,
            lora_rank=16,
            lora_alpha=32,
        ),
        train=TrainConfig(
            max_steps=600,
            learning_rate=4e-4,
            schedule="cosine",
            warmup=0.05,
            eval_questions=200,
            checkpoint_every=20,
        ),
    )
