"""The known vendors. A vendor that speaks one of the protocols is a row here, and needs no code."""

from typing import Literal

from msgspec import Struct

from adapters.request import Operation

CHAT: frozenset[Operation] = frozenset({"chat"})
EMBEDS: frozenset[Operation] = CHAT | {"embeddings"}
EVERYTHING: frozenset[Operation] = EMBEDS | {"images"}

_TOP_K = frozenset({"top_k"})
_STRICT = _TOP_K | {"user", "safety_identifier", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}


class Vendor(Struct, frozen=True):
    """Where a vendor is, and how its requests differ. Replies are decoded without this."""

    base_url: str | None = None
    key_envs: tuple[str, ...] = ()
    operations: frozenset[Operation] = EVERYTHING
    protocol: str = "openai-chat"
    url_env: str | None = None
    """The variable that holds the address, where each customer has their own."""
    key_header: str | None = None
    """In place of the protocol's."""
    free: bool = False
    probe_path: str | None = "/models"
    """A free GET that fails with a bad key."""

    max_tokens_field: str = "max_tokens"
    developer_role: bool = False
    speaker_names: bool = True
    stream_options: bool = True
    cache_markers: bool = False
    nine_character_ids: bool = False
    reasoning_style: Literal["effort", "object", "thinking"] = "effort"
    """`reasoning_effort`; a `reasoning` object; or a `thinking` switch, with the reasoning sent back in tool loops."""
    lacks: frozenset[str] = frozenset()
    """Options of the protocol that are sent to it only when a request names it."""
    renamed: dict[str, str] = {}
    """Our name for a top-level request field, and the vendor's."""
    base64_vectors: bool = False
    """Its embeddings come in base64 on request. Other vendors are asked for floats."""
    image_sides: bool = False
    """It takes `width` and `height` in place of `size`, and calls `b64_json` `base64`."""


GENERIC = Vendor()

VENDORS = {
    "openai": Vendor(
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        max_tokens_field="max_completion_tokens",
        developer_role=True,
        lacks=_TOP_K,
        base64_vectors=True,
    ),
    "azure": Vendor(
        None,
        ("AZURE_OPENAI_API_KEY",),
        url_env="AZURE_OPENAI_ENDPOINT",
        key_header="api-key",
        lacks=_TOP_K,
        max_tokens_field="max_completion_tokens",
        base64_vectors=True,
    ),
    "anthropic": Vendor("https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",), CHAT, "anthropic-messages"),
    "google": Vendor(
        "https://generativelanguage.googleapis.com/v1beta", ("GEMINI_API_KEY", "GOOGLE_API_KEY"), protocol="gemini"
    ),
    "vertex": Vendor(None, ("VERTEX_API_KEY",), protocol="gemini", probe_path=None),
    "bedrock": Vendor(None, ("AWS_BEARER_TOKEN_BEDROCK",), protocol="bedrock-converse"),
    "groq": Vendor("https://api.groq.com/openai/v1", ("GROQ_API_KEY",), CHAT, lacks=_STRICT),
    "mistral": Vendor(
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        EMBEDS,
        stream_options=False,
        nine_character_ids=True,
        speaker_names=False,
        lacks=_STRICT,
        renamed={"seed": "random_seed", "dimensions": "output_dimension"},
    ),
    "deepseek": Vendor("https://api.deepseek.com", ("DEEPSEEK_API_KEY",), CHAT, reasoning_style="thinking"),
    "xai": Vendor("https://api.x.ai/v1", ("XAI_API_KEY",), CHAT | {"images"}),
    "together": Vendor("https://api.together.xyz/v1", ("TOGETHER_API_KEY",), image_sides=True),
    "fireworks": Vendor("https://api.fireworks.ai/inference/v1", ("FIREWORKS_API_KEY",), EMBEDS),
    "cerebras": Vendor(
        "https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",), CHAT, max_tokens_field="max_completion_tokens"
    ),
    "perplexity": Vendor("https://api.perplexity.ai", ("PERPLEXITY_API_KEY",), CHAT, probe_path=None),
    "openrouter": Vendor(
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        EMBEDS,
        probe_path="/key",
        cache_markers=True,
        reasoning_style="object",
    ),
    "huggingface": Vendor("https://router.huggingface.co/v1", ("HF_TOKEN",), CHAT, probe_path=None),
    "ollama": Vendor("http://127.0.0.1:11434/v1", (), EMBEDS, url_env="OLLAMA_BASE_URL", free=True),
    "vllm": Vendor("http://127.0.0.1:8000/v1", ("VLLM_API_KEY",), EMBEDS, url_env="VLLM_BASE_URL", free=True),
    "llamacpp": Vendor("http://127.0.0.1:8080/v1", ("LLAMA_API_KEY",), EMBEDS, url_env="LLAMACPP_BASE_URL", free=True),
}
