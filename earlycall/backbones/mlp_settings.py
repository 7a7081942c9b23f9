"""The MLP's hyperparameters."""

from pydantic import Field

from earlycall.backbones.settings import Settings


class MLPSettings(Settings):
    hidden_units: int = Field(64, ge=1)
    learning_rate: float = Field(0.001, gt=0)
    batch_size: int = Field(512, ge=1)
    epochs: int = Field(20, ge=1)
    patience: int = Field(3, ge=1)
    dropout: float = Field(0.0, ge=0, lt=1)
    weight_decay: float = Field(0.0, ge=0)
