"""Makes a provider's words fit for a client or a log."""

import re

MAX_CHARACTERS = 500
_FRAGMENT = 8
_HIDDEN = "[redacted]"
_WORD = re.compile(r"[\w+/=-]{8,}")
_PRIVATE = re.compile(
    r"""
      [\w-]*(?:\*{3,}|•{3,})[\w*•-]*                        # a key that the provider masked in part
    | \b(?:sk|gsk|xai|hf|pplx|csk|fw)[-_][\w.-]{6,}\w
    | \b(?:AIza|AKIA|ASIA|ABSK|ya29\.|eyJ)[\w.+/=-]{12,}
    | \b(?:org|proj|user|acct|team|wrkspc)[-_](?=[a-z_]*[A-Z0-9])[A-Za-z0-9_-]{6,}
    | \barn:aws[\w:/.+=@-]+
    | (?<=projects/)[\w-]+ | (?<=project_number:)\d+ | \b\d{12}\b
    | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b
    | \b[\w.+-]+@[\w-]+\.[\w.-]*[a-z]
    | (?<=Bearer\ )[\w.+/=-]{12,} | (?<=key\ provided:\ )\S*[^\s.]
    """,
    re.VERBOSE,
)


class Redactor:
    def __init__(self, secrets: tuple[str, ...]) -> None:
        self._secrets = sorted(secrets, key=len, reverse=True)
        pieces = (piece for secret in secrets for piece in _pieces(secret))
        self._fragments = {piece for piece in pieces if not (piece.isalpha() and piece.islower())}  # not plain words

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            if len(secret) >= _FRAGMENT:
                text = text.replace(secret, _HIDDEN)
            else:  # so short that it is also a part of ordinary words
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", _HIDDEN, text)
        cut = len(text) > MAX_CHARACTERS
        text = "".join(char if char.isprintable() else " " for char in text[:MAX_CHARACTERS])
        text = _PRIVATE.sub(_HIDDEN, _WORD.sub(self._unless_fragment, text))
        if cut:  # the last word may be too little of a key to recognise
            text = re.sub(r"[\w+/=-]{1,16}$", "", text, flags=re.ASCII)
        text = " ".join(text.split())
        return text[: MAX_CHARACTERS - 1] + "…" if cut or len(text) > MAX_CHARACTERS else text

    def _unless_fragment(self, word: re.Match[str]) -> str:
        return word[0] if self._fragments.isdisjoint(_pieces(word[0])) else _HIDDEN


def _pieces(text: str) -> list[str]:
    return [text[start : start + _FRAGMENT] for start in range(len(text) - _FRAGMENT + 1)]
