"""The judge backbone: a small language model, fine-tuned with LoRA on the text view of prefixes."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from earlycall.backbones.heads import Labels
from earlycall.backbones.judge_settings import JudgeSettings
from earlycall.backbones.protocol import Examples, Inputs
from earlycall.backbones.settings import stored_header, write_header
from earlycall.errors import MissingExtraError, StoredFormatError

if TYPE_CHECKING:
    import optuna

    from earlycall.backbones.judge_network import JudgeNetwork

BUDGETS = {
    "cuda": {"max_tokens": 2048, "max_prefixes": 50_000, "epochs": 3},
    "cpu": {"max_tokens": 512, "max_prefixes": 1_000, "epochs": 1},
}
WEIGHTS = "adapter.safetensors"


class JudgeBackbone:
    reads_text: ClassVar[bool] = True

    def __init__(self, parameters: Mapping[str, Any], seed: int) -> None:
        self.settings = JudgeSettings.parse(parameters)
        self.seed = seed
        self._intercepts = np.zeros(2)
        # The tokenizer is not thread-safe, and one forward pass already uses every core.
        self._lock = threading.Lock()

    @classmethod
    def suggest(cls, trial: "optuna.Trial") -> dict[str, Any]:
        rank = trial.suggest_categorical("lora_rank", [8, 16, 32])
        return {
            "learning_rate": trial.suggest_float("learning_rate", 2e-5, 3e-4, log=True),
            "head_learning_rate": trial.suggest_float("head_learning_rate", 2e-4, 3e-3, log=True),
            "lora_rank": rank,
            "lora_alpha": 2 * rank,
        }

    def fit(self, train: Examples, validation: Examples, directions: np.ndarray | None = None) -> None:
        self._network = self._build_network()
        from earlycall.backbones.judge_training import fine_tune

        self._intercepts = np.array([Labels.of(train, column).intercept() for column in range(2)])
        fine_tune(self._network, train, validation, self._intercepts, self.settings, self.seed)

    def score(self, inputs: Inputs) -> np.ndarray:
        scores = np.empty((len(inputs.texts), 2))
        # One prefix at a time: in bfloat16, padding would make a score depend on the rest of its batch.
        for row in range(len(scores)):
            text = inputs.texts[row]
            with self._lock:
                scores[row] = self._network.score(text)
        return scores + self._intercepts

    def save(self, folder: Path) -> None:
        fitted = {"intercepts": self._intercepts, "base_weights": self._network.base_digest}
        write_header(folder, {"parameters": self.settings.model_dump(), "seed": self.seed, **fitted})
        self._network.save_weights(folder / WEIGHTS)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with stored_header(folder) as header:
            # A judge stored without `cut` was tuned on the two ends, and must go on reading them.
            judge = cls({"cut": "ends", **header["parameters"]}, header["seed"])
            judge._intercepts = np.array(header["intercepts"], np.float64).reshape(2)
            base_digest = header["base_weights"]
        judge._network = judge._build_network()
        if judge._network.base_digest != base_digest:
            raise StoredFormatError(
                f"{judge.settings.model} no longer has the weights that the judge in {folder} was tuned on: "
                "restore them, or train again"
            )
        judge._network.load_weights(folder / WEIGHTS)
        return judge

    def _build_network(self) -> "JudgeNetwork":
        """Also settles the settings that depend on this machine, so that a stored judge reads as it was trained."""
        try:
            from earlycall.backbones.judge_network import JudgeNetwork, best_device
        except ModuleNotFoundError as error:
            raise MissingExtraError("The judge", "judge") from error

        budget = BUDGETS[best_device()]
        settled: dict[str, Any] = {name: getattr(self.settings, name) or value for name, value in budget.items()}
        folder = Path(self.settings.model).expanduser()
        if folder.is_dir():
            settled["model"] = str(folder.resolve())
        self.settings = self.settings.model_copy(update=settled)
        return JudgeNetwork(self.settings, self.seed)
