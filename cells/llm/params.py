"""The params of an `llm` cell."""

from functools import cached_property
from typing import Any, ClassVar, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from attrs import frozen

from colony.cell import Invalid, at_least, not_empty, param, secrets_in
from colony.toolkit.bridge import duration
from colony.toolkit.http import token_fault, url_fault

API_URL = "https://api.openai.com/v1"
ANTHROPIC_URL = "https://api.anthropic.com/v1"
SUBSCRIPTION_URL = "https://chatgpt.com/backend-api/codex"
_TEMPERATURE, _MAX_TOKENS = 0.7, 4096


def _header(doc: str, *, mutable: bool = False) -> Any:
    return param(default=None, doc=doc, mutable=mutable, check=token_fault)


@frozen(kw_only=True)
class Prices:
    """For a million tokens."""

    closed: ClassVar[bool] = True

    input: float = param(doc="Prompt tokens.", check=at_least(0))
    output: float = param(default=0, doc="Tokens of the answer.", check=at_least(0))
    cache_read: float | None = param(default=None, doc="Without it, `input`.", check=at_least(0))
    cache_write: float | None = param(default=None, doc="Without it, `input`.", check=at_least(0))


@frozen(kw_only=True)
class Params:
    provider: Literal["openai", "anthropic"] = param(doc="The wire protocol, whoever serves it.")
    model: str = param(
        default="",
        doc="The provider's name for it. Required unless the cell serves only embeddings.",
        mutable=True,
        check=not_empty,
    )
    embedding_model: str | None = param(
        default=None, doc="With it, the cell serves embeddings.", check=not_empty
    )
    embedding_dimensions: int | None = param(
        default=None, doc="Ask for shorter vectors.", check=at_least(1)
    )
    api_key: str | None = param(
        default=None,
        doc='Required unless OAuth or a vault stands in. `""` sends no key.',
        secret=True,
        check=token_fault,
    )
    base_url: str | None = param(
        default=None,
        doc="Without it, OpenAI's or Anthropic's. A cell that has a key refuses any change.",
        mutable=True,
        secret=True,
        check=url_fault,
    )
    wire_dialect: Literal["chat_completions", "responses"] | None = param(
        default=None,
        doc="For `openai`. Without it: `chat_completions`, or `responses` under OAuth.",
    )
    temperature: float | None = param(
        default=_TEMPERATURE, doc="`null` sends none. Anthropic is never sent one.", mutable=True
    )
    max_tokens: int | None = param(
        default=_MAX_TOKENS, doc="`null` sends none.", mutable=True, check=at_least(0)
    )
    reasoning_effort: str | None = param(
        default=None, doc="How hard the model thinks, such as `low`.", mutable=True
    )
    reasoning: dict[str, Any] | None = param(
        default=None,
        doc="Sent as `reasoning`, in place of the effort. To Anthropic, as `thinking`.",
        mutable=True,
    )
    provider_extra: dict[str, Any] = param(
        factory=dict, doc="Laid over the request body. `null` removes a key.", mutable=True
    )
    stream: bool = param(default=False, doc="Publish the answer as it comes.", mutable=True)
    max_concurrency: int = param(default=1024, doc="Messages at once.", check=at_least(1))
    requests_per_minute: float | None = param(
        default=None,
        doc="Requests start evenly, at most this often.",
        mutable=True,
        check=at_least(1),
    )
    prompt_cache: bool = param(default=True, doc="Anthropic: have the prompt cached.", mutable=True)
    prices: Prices | None = param(default=None, doc="Of `model`, in place of the price table.")
    embedding_prices: Prices | None = param(default=None, doc="The same for `embedding_model`.")
    http_referer: str | None = _header("The header `HTTP-Referer`.", mutable=True)
    x_title: str | None = param(
        default=None,
        doc="The header `X-Title`.",
        mutable=True,
        check=lambda title: None if title.isprintable() else "must be one line of text",
    )
    external_timeout_ms: int = duration(110_000, "Limit for the whole call.")
    attachment_timeout_ms: int = duration(5000, "Limit for reading one attachment.")
    system_order: tuple[str, ...] = param(
        default=(), doc="The top-level slots that open the prompt.", mutable=True
    )
    system_writable: tuple[str, ...] = param(
        default=(), doc="The paths below `system` that messages may write. Empty: all."
    )
    system_max_slots: int = param(default=256, doc="Leaves in the tree.", check=at_least(1))
    system_max_leaf_bytes: int = param(default=65_536, doc="One leaf, as JSON.", check=at_least(1))
    auth: Literal["api_key", "oauth_subscription"] = param(
        default="api_key", doc="How the cell signs in."
    )
    auth_ref: str | None = param(default=None, doc="OAuth: the path of the token file.")
    oauth_token_endpoint: str | None = param(
        default=None, doc="OAuth: where tokens are refreshed.", check=url_fault
    )
    oauth_client_id: str | None = param(default=None, doc="OAuth: the client that refreshes.")
    oauth_originator: str | None = _header("Responses: the header `originator`.")
    oauth_client_version: str | None = _header("Responses: the header `version`.")
    credential_grant_id: str | None = param(
        default=None, doc="With an empty `api_key`: ask a vault for the key under this grant."
    )
    credential_wait_ms: int = duration(10_000, "How long messages wait for the vault.")
    credential_wait_max: int = param(
        default=16, doc="How many messages wait for it.", mutable=True, check=at_least(0)
    )

    @property
    def uses_oauth(self) -> bool:
        return self.auth == "oauth_subscription"

    @property
    def uses_vault(self) -> bool:
        return bool(self.credential_grant_id) and not self.api_key and not self.uses_oauth

    @property
    def uses_responses(self) -> bool:
        return self.uses_oauth or self.wire_dialect == "responses"

    @property
    def has_key(self) -> bool:
        return bool(self.api_key) or self.uses_oauth or self.uses_vault

    @property
    def endpoint(self) -> str:
        own = ANTHROPIC_URL if self.provider == "anthropic" else API_URL
        return (self.base_url or (SUBSCRIPTION_URL if self.uses_oauth else own)).rstrip("/")

    @property
    def reasoning_object(self) -> dict[str, Any] | None:
        if self.reasoning is None and self.reasoning_effort:
            return {"effort": self.reasoning_effort}
        return self.reasoning

    @cached_property
    def chosen(self) -> frozenset[str]:
        """The keys of a request that the user has decided on. Templates spell out the defaults."""
        differs = {
            "temperature": self.temperature != _TEMPERATURE,
            "max_tokens": self.max_tokens != _MAX_TOKENS,
            "reasoning": self.reasoning_object is not None,
        }
        return frozenset(filter(differs.get, differs)) | frozenset(self.provider_extra)

    @cached_property
    def secrets(self) -> tuple[str, ...]:
        url = urlsplit(self.endpoint)
        keys = (self.api_key, unquote(url.password or ""))
        return (*filter(None, keys), *secrets_in(dict(parse_qsl(url.query))))

    def __attrs_post_init__(self) -> None:
        if not (self.model or self.embedding_model):
            raise Invalid("model", "is required")
        if self.provider == "anthropic":
            for name in ("embedding_model", "wire_dialect"):
                if getattr(self, name):
                    raise Invalid(name, "works only with the provider openai")
            if self.uses_oauth:
                raise Invalid("auth", "must be api_key for the provider anthropic")
            if self.max_tokens is None:
                raise Invalid("max_tokens", "cannot be null, since Anthropic requires a limit")
        if self.embedding_model and self.uses_oauth:
            raise Invalid("embedding_model", "needs an API key; a subscription has no embeddings")
        if not self.uses_oauth:
            if self.api_key is None and not self.uses_vault:
                raise Invalid("api_key", 'is required; write "" for a server that wants none')
        elif not self.auth_ref:
            raise Invalid("auth_ref", "is required for oauth_subscription")
        elif self.api_key:
            raise Invalid("api_key", "cannot stand beside oauth_subscription; keep one of them")
        elif self.wire_dialect == "chat_completions":
            raise Invalid("wire_dialect", "must be responses under oauth_subscription")
