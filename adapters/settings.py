"""A `[providers.NAME]` entry, and how it, the vendor table and the environment make an endpoint."""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import Literal
from urllib.parse import SplitResult, parse_qsl, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from adapters.endpoint import Endpoint
from adapters.protocol_table import PROTOCOLS
from adapters.vendors import GENERIC, VENDORS, Vendor

_LABEL = re.compile(r"[A-Za-z0-9][\w.:-]*", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]+")
_TRANSPORT_HEADERS = {"host", "content-length", "transfer-encoding", "connection", "accept-encoding"}


class ProviderSettings(Struct, forbid_unknown_fields=True, kw_only=True, frozen=True):
    protocol: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    vendor: str | None = None
    """The known vendor whose prices and request quirks apply to a name of your own."""
    region: str | None = None
    project: str | None = None
    cloud_credentials: bool | None = None
    """Sign with AWS's or Google's default credentials. Left out, that happens at their addresses, without a key."""
    max_tokens_field: str | None = None
    headers: dict[str, str] = {}


def is_announced(name: str, env: Mapping[str, str]) -> bool:
    """Whether the environment alone asks for this known vendor."""
    vendor = VENDORS[name]
    if vendor.free:
        return bool(_first(env, vendor.url_env))
    return bool(_first(env, *vendor.key_envs, "GOOGLE_CLOUD_PROJECT" if name == "vertex" else None))


def resolve(name: str, settings: ProviderSettings, env: Mapping[str, str]) -> Endpoint:
    """Raises `ValueError` with the fix, which the caller puts after the entry's name."""
    if not _LABEL.fullmatch(name):
        raise ValueError("a provider's name may hold only letters, digits and _ . : -")
    vendor_name = _choice("vendor", settings.vendor, VENDORS) or (name.lower() if name.lower() in VENDORS else None)
    vendor = VENDORS[vendor_name] if vendor_name else GENERIC
    protocol = _choice("protocol", settings.protocol, PROTOCOLS) or vendor.protocol
    if field := _choice("max_tokens_field", settings.max_tokens_field, {"max_tokens": 0, "max_completion_tokens": 0}):
        vendor = replace(vendor, max_tokens_field=field)

    # A vendor's usual key goes to an address of the operator's only under the vendor's own name.
    key = _key(settings, env, vendor.key_envs if name.lower() == vendor_name or not settings.base_url else ())
    region = _region(settings, env, protocol)
    url = _address(settings.base_url or _usual_url(vendor_name, vendor, protocol, region, env))
    path = _base_path(url.path.rstrip("/"), vendor_name, vendor, protocol)
    project = _label("project", settings.project or _first(env, "GOOGLE_CLOUD_PROJECT"))
    cloud = _cloud(settings, env, protocol, url.hostname or "", key)
    if vendor_name == "vertex" and protocol == "gemini" and "/publishers/" not in path:
        if cloud and not project:
            raise ValueError("set project, or the variable GOOGLE_CLOUD_PROJECT")
        path += f"/projects/{project}/locations/{region}/publishers/google" if project else "/publishers/google"
    if not (key or cloud or settings.base_url or vendor.free):
        raise ValueError(f"set the variable {' or '.join(vendor.key_envs) or 'that api_key_env names'}")

    query_values = [value for field, value in parse_qsl(url.query) if field != "api-version"]
    return Endpoint(
        name=name,
        protocol=protocol,
        vendor_name=vendor_name,
        vendor=vendor,
        base_url=f"{url.scheme}://{url.netloc}{path}",
        query=url.query,
        headers=_headers(settings, vendor, protocol, key),
        secrets=tuple(filter(None, (key, project, *settings.headers.values(), *query_values))),
        cloud=cloud,
        region=region,
    )


def _first(env: Mapping[str, str], *names: str | None) -> str:
    return next((value for name in names if name and (value := env.get(name, "").strip())), "")


def _choice(field: str, value: str | None, known: Mapping[str, object]) -> str | None:
    choice = (value or "").strip().lower()
    if value is not None and choice not in known:
        raise ValueError(f"{field} {value!r} is not one of {', '.join(known)}")
    return choice or None


def _label(field: str, value: str) -> str:
    if (value := value.strip()) and not _LABEL.fullmatch(value):
        raise ValueError(f"{field} {value!r} may hold only letters, digits and _ . : -")
    return value


def _key(settings: ProviderSettings, env: Mapping[str, str], usual: tuple[str, ...]) -> str:
    variable = (settings.api_key_env or "").strip()
    key = _first(env, variable) if variable else _first(env, *usual)
    if variable and not key:
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", variable):  # probably the key itself: do not print it
            raise ValueError("api_key_env must be the name of a variable that is set and holds the key")
        raise ValueError(f"api_key_env names {variable}, which is not set; set it, or leave api_key_env out")
    if key and not _HEADER_VALUE.fullmatch(key):
        raise ValueError(f"the key in {variable or ' or '.join(usual)} has a line break or a character outside ASCII")
    return key


def _region(settings: ProviderSettings, env: Mapping[str, str], protocol: str) -> str:
    if protocol == "bedrock-converse":
        in_url = re.search(r"\.([a-z]{2}(?:-[a-z]+)+-\d)\.", settings.base_url or "")
        usual = in_url[1] if in_url else _first(env, "AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
    else:
        usual = _first(env, "GOOGLE_CLOUD_LOCATION") or "global"
    return _label("region", settings.region or usual).lower()


def _usual_url(vendor_name: str | None, vendor: Vendor, protocol: str, region: str, env: Mapping[str, str]) -> str:
    if protocol == "bedrock-converse":
        return f"https://bedrock-runtime.{region}.amazonaws.com"
    if vendor_name == "vertex" and protocol == "gemini":
        return f"https://{'' if region == 'global' else region + '-'}aiplatform.googleapis.com/v1"
    same_address = vendor.free or protocol == vendor.protocol or protocol[:7] == vendor.protocol[:7] == "openai-"
    if same_address and (url := _first(env, vendor.url_env) or vendor.base_url):
        return url
    if vendor_name:
        raise ValueError(f"set base_url, or the variable {vendor.url_env}" if vendor.url_env else "set base_url")
    raise ValueError(f"set base_url, or use a known name: {', '.join(VENDORS)}")


def _address(text: str) -> SplitResult:
    text = text.strip()
    try:
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and re.fullmatch("[!-~]+", text):
            if url.username is None:
                return url
            raise ValueError
    except ValueError:
        pass
    raise ValueError("base_url must look like https://host/v1, in ASCII, with no user name or password")


def _base_path(path: str, vendor_name: str | None, vendor: Vendor, protocol: str) -> str:
    """Vendors' SDKs take some addresses without the version, so people copy them that way."""
    if protocol == "anthropic-messages":
        return path if "v1" in path.split("/") else f"{path}/v1"
    if path:
        return path
    if protocol == "gemini":
        return "/v1" if vendor_name == "vertex" else "/v1beta"
    if vendor_name == "azure":
        return "/openai/v1"
    return "/v1" if vendor.free else ""


def _cloud(
    settings: ProviderSettings, env: Mapping[str, str], protocol: str, host: str, key: str
) -> Literal["aws", "google"] | None:
    aws = protocol == "bedrock-converse"
    wanted = settings.cloud_credentials
    if wanted is None and aws:
        wanted = host.endswith((".amazonaws.com", ".api.aws")) or bool(_first(env, "AWS_ACCESS_KEY_ID", "AWS_PROFILE"))
    elif wanted is None:
        wanted = host.endswith("aiplatform.googleapis.com")
    if aws:
        _require("botocore.eventstream", "bedrock")  # it also reads the stream, so a key needs it too
    elif wanted and not key:
        _require("google.auth", "vertex")
    if key or not wanted:
        return None
    return "aws" if aws else "google"


def _require(module: str, extra: str) -> None:
    try:
        import_module(module)
    except ImportError:
        raise ValueError(f"install its library with: pip install 'roadie-gateway[{extra}]'") from None


def _headers(settings: ProviderSettings, vendor: Vendor, protocol: str, key: str) -> tuple[tuple[bytes, bytes], ...]:
    row = PROTOCOLS[protocol]
    headers = {"content-type": "application/json", "user-agent": "roadie-gateway", **row.headers}
    if key:
        key_header = (protocol == vendor.protocol and vendor.key_header) or row.key_header
        headers[key_header] = f"Bearer {key}" if key_header == "authorization" else key
    for name, value in settings.headers.items():
        name = name.strip().lower()
        if not re.fullmatch("[a-z0-9_-]+", name) or name in _TRANSPORT_HEADERS or not _HEADER_VALUE.fullmatch(value):
            raise ValueError(f"headers.{name} cannot be sent; use one line of ASCII, and no header that frames HTTP")
        headers[name] = value.strip()
    return tuple((name.encode(), value.encode()) for name, value in headers.items())
