"""The judge's hyperparameters."""

from typing import Literal

from pydantic import Field

from earlycall.backbones.settings import Settings


class JudgeSettings(Settings):
    model: str = Field("Qwen/Qwen2.5-Coder-0.5B-Instruct", min_length=1)
    revision: str = "main"
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    # Zero stands for the device's entry in BUDGETS.
    max_tokens: int = Field(0, ge=0)
    max_prefixes: int = Field(0, ge=0)
    epochs: int = Field(0, ge=0)
    batch_size: int = Field(8, ge=1)
    learning_rate: float = Field(5e-5, gt=0)
    head_learning_rate: float = Field(1e-3, gt=0)
    lora_rank: int = Field(32, ge=1)
    lora_alpha: int = Field(64, ge=1)
    cut: Literal["parts", "ends"] = "parts"
    """How a long text is shortened: each of its parts to a share, or the whole to its start and end."""
