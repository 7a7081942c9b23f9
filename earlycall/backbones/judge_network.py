"""The judge's network: a frozen language model, a LoRA adapter, and a two-output head on the last token."""

import hashlib
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, inject_adapter_in_model
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import AutoModel, AutoTokenizer

from earlycall.backbones.judge_input import PARTS, share_out
from earlycall.backbones.judge_settings import JudgeSettings
from earlycall.backbones.settings import reading
from earlycall.errors import InputError
from earlycall.features.view import view_parts

GAP = "\n[...]\n"
# A fixed ending makes the last token's state comparable from one prefix to the next.
QUESTION = "\n\nWill the task be solved? Answer:"
MIN_TEXT_TOKENS = 8
MAX_CHARACTERS_PER_TOKEN = 16
MAX_VIEW_CHARACTERS = 8_000


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


class JudgeNetwork(nn.Module):
    centre: torch.Tensor
    spread: torch.Tensor

    def __init__(self, settings: JudgeSettings, seed: int) -> None:
        super().__init__()
        self.device = best_device()
        with torch.random.fork_rng(devices=[]):
            self.tokenizer, self.body = _pretrained(settings, self.device)
            self.base_digest = _digest(self.body)
            torch.default_generator.manual_seed(seed)
            adapter = LoraConfig(r=settings.lora_rank, lora_alpha=settings.lora_alpha, target_modules="all-linear")
            inject_adapter_in_model(adapter, self.body)
            self.head = nn.Linear(self.body.config.hidden_size, 2)
        for parameter in self.adapter_parameters():
            # bfloat16 would round small updates away.
            parameter.data = parameter.data.float()
        # From zero, training starts at what the offsets already know.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.register_buffer("centre", torch.zeros(self.head.in_features))
        self.register_buffer("spread", torch.ones(()))
        self.to(self.device).eval()

        self._cuts_parts = settings.cut == "parts"
        self._gap, self._question = self._tokens(GAP), self._tokens(QUESTION)
        context = getattr(self.body.config, "max_position_embeddings", settings.max_tokens)
        self._room = min(settings.max_tokens, context) - len(self._question)
        if self._room < len(self._gap) + MIN_TEXT_TOKENS:
            least = len(self._question) + len(self._gap) + MIN_TEXT_TOKENS
            raise InputError(f"the judge's max_tokens must be at least {least} with this tokenizer")

    def encode(self, text: str) -> list[int]:
        """Within the budget. Each part of a view gets its share; any other text keeps its start and its end."""
        reach = self._room * MAX_CHARACTERS_PER_TOKEN
        parts = view_parts(text) if self._cuts_parts and len(text) <= MAX_VIEW_CHARACTERS else {}
        if not parts:
            tokens = self._tokens(text if len(text) <= 2 * reach else text[:reach] + GAP + text[-reach:])
            return self._shorten(tokens, self._room, 1 / 4) + self._question
        encoded = {name: self._tokens(part) for name, part in parts.items()}
        rooms = share_out(self._room, {name: len(tokens) for name, tokens in encoded.items()})
        kept = (self._shorten(tokens, rooms[name], PARTS[name].from_start) for name, tokens in encoded.items())
        return [*chain.from_iterable(kept), *self._question]

    def _shorten(self, tokens: list[int], room: int, from_start: float) -> list[int]:
        if len(tokens) <= room:
            return tokens
        start = int(room * from_start)
        end = room - start - len(self._gap)
        return tokens[:start] + self._gap + tokens[-end:] if end > 0 else tokens[:room]

    def state(self, tokens: list[int]) -> torch.Tensor:
        output = self.body(input_ids=torch.tensor([tokens], device=self.device), use_cache=False)
        return output.last_hidden_state[0, -1].float()

    def forward(self, tokens: list[int]) -> torch.Tensor:
        return self.head((self.state(tokens) - self.centre) / self.spread)

    @torch.no_grad()
    def score(self, text: str) -> np.ndarray:
        return self(self.encode(text)).cpu().numpy()

    def adapter_parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.body.parameters() if parameter.requires_grad]

    def own_weights(self) -> dict[str, torch.Tensor]:
        """A copy of all that fine-tuning changes. The base model stays where it came from."""
        trained = {name: tensor for name, tensor in self.named_parameters() if tensor.requires_grad}
        own = {**trained, "centre": self.centre, "spread": self.spread}
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in own.items()}

    def save_weights(self, file: Path) -> None:
        save_file(self.own_weights(), file)

    def load_weights(self, file: Path) -> None:
        with reading(file, SafetensorError, RuntimeError):
            weights = load_file(file)
            if weights.keys() != self.own_weights().keys():
                raise ValueError("its tensors belong to another model")
            self.load_state_dict(weights, strict=False)

    def _tokens(self, text: str) -> list[int]:
        # A run's text stays text, even where it spells a control token.
        clean = text.encode(errors="replace").decode()
        return self.tokenizer.encode(clean, add_special_tokens=False, split_special_tokens=True, verbose=False)


def _pretrained(settings: JudgeSettings, device: str) -> tuple[Any, Any]:
    precision: str = settings.precision
    if precision == "auto":
        # Emulated bfloat16 is slower than float32.
        native = torch.cuda.is_bf16_supported(False) if device == "cuda" else torch.cpu._is_avx512_bf16_supported()
        precision = "bfloat16" if native else "float32"
    source: dict[str, Any] = {"revision": settings.revision, "trust_remote_code": False}
    try:
        body = AutoModel.from_pretrained(settings.model, dtype=precision, **source)
        return AutoTokenizer.from_pretrained(settings.model, **source), body
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot load the judge's base model {settings.model!r}. It is not a folder with a model and its "
            "tokenizer, and the Hugging Face hub did not supply it: the name may be wrong, the hub out of reach, or "
            "access refused. Set the judge's 'model' parameter to another hub name or to a local folder. "
            f"transformers said: {str(error).partition(chr(10))[0]}"
        ) from error


def _digest(body: nn.Module) -> str:
    """Tells base models apart from a sample of each tensor, whatever the precision that they were loaded in."""
    digest = hashlib.sha256()
    for _, tensor in sorted(body.named_parameters()):
        digest.update(tensor.detach().flatten()[:256].bfloat16().float().numpy().tobytes())
    return digest.hexdigest()
