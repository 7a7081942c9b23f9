"""One question to an OpenAI-compatible endpoint."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, HttpUrl

from earlycall.errors import EarlycallError, MissingExtraError
from earlycall.experience.spend import Spend


class EndpointError(EarlycallError):
    """The endpoint gave no chat completion."""


class Endpoint(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: str = Field(min_length=1)
    base_url: HttpUrl | None = None
    """None leaves it to the OpenAI client, which reads OPENAI_BASE_URL. The key comes from OPENAI_API_KEY."""
    timeout: float = Field(60, gt=0)
    retries: int = Field(0, ge=0)
    max_tokens: int | None = Field(None, ge=1)
    input_price: float | None = Field(None, ge=0)
    """Dollars a million tokens. Without both prices, the cost of a call is unknown."""
    output_price: float | None = Field(None, ge=0)


class Completion(NamedTuple):
    text: str
    spend: Spend


class _Usage(BaseModel):
    prompt_tokens: int | None = Field(None, ge=0)
    completion_tokens: int | None = Field(None, ge=0)


class _Message(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    message: _Message


class _Completion(BaseModel):
    """The part of a completion that is used. The client checks nothing, and "compatible" servers vary."""

    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class Chat:
    """Thread-safe."""

    def __init__(self, endpoint: Endpoint) -> None:
        try:
            import openai
        except ImportError as error:
            raise MissingExtraError("Asking an LLM", "llm") from error
        self.endpoint = endpoint
        self._client = openai.OpenAI(
            base_url=str(endpoint.base_url) if endpoint.base_url else None,
            api_key=os.environ.get("OPENAI_API_KEY") or "unused",  # Local servers want none, but the client insists.
            timeout=endpoint.timeout,
            max_retries=endpoint.retries,
        )

    def ask(self, instructions: str, question: str, examples: Sequence[tuple[str, str]] = ()) -> Completion:
        """`examples` are earlier questions with their answers."""
        import openai

        messages: list[Any] = [{"role": "system", "content": instructions}]
        for asked, answered in examples:
            messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self.endpoint.model,
                messages=[*messages, {"role": "user", "content": question}],
                max_tokens=self.endpoint.max_tokens or openai.omit,
            )
        except openai.OpenAIError as error:
            raise EndpointError(f"{self._client.base_url} did not answer: {str(error)[:300]}") from error
        try:
            completion = _Completion.model_validate_json(response.content)
        except ValueError as error:
            raise EndpointError(f"{self._client.base_url} did not send a chat completion") from error
        return Completion(completion.choices[0].message.content or "", self._spend(completion.usage or _Usage()))

    def _spend(self, usage: _Usage) -> Spend:
        read, written = usage.prompt_tokens, usage.completion_tokens
        read_price, written_price = self.endpoint.input_price, self.endpoint.output_price
        cost = None
        if read is not None and written is not None and read_price is not None and written_price is not None:
            cost = (read * read_price + written * written_price) / 1e6
        return Spend(calls=1, input_tokens=read, output_tokens=written, cost_usd=cost)
