"""Removal of passwords and tokens from all text that is printed or logged.

A secret is recognised by its context: it is part of a URL, or the value of a name such as
`password`. A secret that was recognised in the environment or in a project's YAML files is also
removed wherever else it appears, for example as a bare argument of a stage's command.
"""

import os
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

MASK = "***"
MIN_REMEMBERED_LENGTH = 6  # Shorter secrets would also match ordinary words and numbers.

# The three patterns below are matched against a key or a flag, converted to snake case.
_SECRET_NAME = re.compile(
    r"passw(or)?d|passphrase|secret(?!ar)|credential|webhook|authorization"
    r"|(api|access|account|private|license|subscription|routing|encryption|signing|app)_?key"
    r"|(api|access|auth)_?tokens|token\d*(_|$)|(^|_)(pwd|pw|pass|auth|auth_string|pat|cookie)$"
)
_PUBLIC_NAME = re.compile(
    r"_(file|path|dir|name|env|var|type|column|pattern|limit|count|length|size|id|ids|dropout)$"
    r"|(^|_)(pad|bos|eos|unk|cls|sep|mask|per|max|num)_token|(low|high|band|one|two|single)_pass$"
)
# All values in a nested block of settings are secret only if the block has one of these names.
# The pattern is narrow because a data set may be called `token_classification`.
_SECRET_BLOCK = re.compile(
    r"^tokens$|(^|_)(secrets?|credentials?|passwords?|(api|access)_?(key|token)s?|auth)$"
)
# Under any other name that ends in "key", a value is a secret if it does not look like a word.
_RANDOM_TEXT = re.compile(r"(?=[^\W_]{0,15}\d)[^\W_]{16}")
_SECRET_IN_QUERY = {"key", "sig", "signature", "x_amz_signature", "x_goog_signature", "code"}

# URLs with these schemes have no secret in their host or path. Notification URLs such as slack://
# do, and have too many schemes to list, so a URL with any other scheme is hidden completely.
_PLAIN_SCHEME = re.compile(
    r"(git\+)?(https?|ssh|file)|git|wss?|s?ftps?|tcp|tls|s3a?|gc?s|az|azure|abfss?|wasbs?|oss|hf"
    r"|(web)?hdfs|webdavs?|gdrive|dbfs|remote|rediss?|amqps?|(sqlite|duckdb|postgres(ql)?|mysql"
    r"|mariadb|mssql|sqlserver|oracle|snowflake|redshift|bigquery|databricks|trino|presto|hive"
    r"|clickhouse|mongodb)(\+\w+)?",
    re.IGNORECASE,
)
_END = r"(?<![.,;:)\]'\"`])"  # Punctuation after a URL belongs to the sentence.
_URL = re.compile(rf"(?<![\w+])([A-Za-z][\w+]{{0,40}})://(\S+{_END})")
_QUOTED = r"\"[^\"\n]{0,2000}\"|'[^'\n]{0,2000}'"
_NAME = r"(?P<name>[A-Za-z_][\w.-]{0,80})"

# The group `secret` of each pattern is hidden. If the pattern also has a group `name`, the value
# is hidden only if that name suggests a secret.
_CONTEXTS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # A password may contain @ or /, and pathlib leaves only one slash after the scheme.
        r"\w://?[^\s:/]{0,200}:(?!\d{1,5}/)(?P<secret>(?:(?!://)\S){1,2000})@",
        # A database password such as 123/abc looks like a port and a path, but is followed by @.
        r"(?:sql|db|oracle|snowflake|redshift|postgres)(?:\+\w+)?://[^\s:/]{1,200}:"
        r"(?P<secret>\d{1,5}/[^\s@?]{0,200})@",
        r"(?<![^\s'\"=])\w{1,80}/(?P<secret>[^\s/@]{1,200})@(?://)?[\w.-]{1,200}:\d{2,5}[/:]",
        r"https?://?(?P<secret>[^\s:/@]{1,2000})@(?![^\s/]{0,2000}@)",
        r"(?<![^\s'\"=])[\w.-]{1,80}:(?P<secret>[^\s/]{1,200})@(?:tcp\(|[\w.-]{1,200}(?::\d|/))",
        r"jdbc:oracle:\w+:\w+/(?P<secret>\S{1,200})@",
        rf"https?://?(?:[^\s/]{{0,200}}hook[^\s/]{{0,200}}|\S{{1,200}}?hooks?)/(?P<secret>\S+{_END})",
        r"/bot(?P<secret>\d+:[\w-]+)",
        r"authorization['\"]?[:=] ?['\"]?(?:bearer|basic|token) (?P<secret>[\w.~+/=-]+)",
        r"\bbearer (?P<secret>[\w.~+/=-]{16,})",
        r"(?<!\S)(?:-u|--user)[ =]['\"]?[^\s:]{1,200}:(?P<secret>[^\s'\"]+)",
        rf"(?<![\w.-])-{{0,2}}{_NAME}(?= ?= ?(?P<secret>{_QUOTED}|\{{[^}}\n]{{0,200}}\}}"
        r"|[^\s&;'\"]{1,2000}))",
        rf"(?<!\S)--{_NAME}(?= +(?P<secret>{_QUOTED}|[^\s-]\S{{0,2000}}))",
        rf"['\"]{_NAME}(?=(?:['\"]: ?(?=['\"])|: )"
        rf"(?P<secret>{_QUOTED}|[^\s'\"]{{1,2000}}(?=['\"])))",
        rf"['\"]{_NAME}(?=['\"]: ?(?P<secret>\d{{4,200}})\b)",
        rf"(?m)(?<!\S){_NAME}: (?=\S{{0,2000}}[a-z])(?P<secret>\S{{1,2000}})$",
        r"\b(?P<secret>(?-i:eyJ)[\w-]{8,2000}\.[\w-]{8,4000}\.[\w-]+)",  # A JSON Web Token.
        r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----(?P<secret>[^-]+)",
        r"\b(?P<secret>(?-i:gh[pousr]_|github_pat_|glpat-|xox[abp]-|hf_(?=[^\W_]{30})"
        r"|sk-(?=[\w-]{30}))[\w-]{20,})",
    )
]

_remembered: set[str] = set()


def redact(text: str) -> str:
    """Return the text with *** in place of each password and token."""
    text = _hide_by_context(text, lambda _: MASK)
    known = _remembered | _secrets_of_environment(tuple(os.environ.items()))
    for secret in sorted((each for each in known if each in text), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def redact_settings(value: Any) -> Any:
    """Return a copy of nested settings, with every secret value and every text redacted."""
    return _map_secrets(value, lambda _: MASK, redact)


def remember_secrets(settings: Any) -> None:
    """Find the secrets in nested settings, so that `redact` removes them from any later text."""
    _remembered.update(_find_secrets(settings))


def _find_secrets(settings: Any) -> set[str]:
    found = set[str]()

    def note(secret: str) -> str:
        found.update([secret, unquote(secret), *secret.splitlines()])
        return MASK

    _map_secrets(settings, note, lambda text: _hide_by_context(text, note))
    # Local servers often use a password such as "mlflow". Hiding that word would garble messages.
    found -= {"mlflow", "prefect", "postgres", "password"}
    return {x for x in found if len(x) >= MIN_REMEMBERED_LENGTH and not x.startswith(("/", "$"))}


@lru_cache(maxsize=1)
def _secrets_of_environment(variables: tuple[tuple[str, str], ...]) -> set[str]:
    return _find_secrets(dict(variables))


def _map_secrets(
    value: Any, hide: Callable[[str], str], on_text: Callable[[str], str], is_secret: bool = False
) -> Any:
    """Apply `hide` to each value under a secret name, and `on_text` to every other string."""
    if isinstance(value, Mapping):
        return {
            key: _map_secrets(each, hide, on_text, is_secret or _is_secret_key(str(key), each))
            for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        flags = ["", *(str(x).partition("=")[0] if str(x).startswith("--") else "" for x in value)]
        return type(value)(
            _map_secrets(each, hide, on_text, is_secret or _is_secret_name(flag, each))
            for flag, each in zip(flags, value, strict=False)
        )
    # Small numbers are not treated as secrets, since one may be the cost of a class called "pass".
    if is_secret and (isinstance(value, str | bytes) or (isinstance(value, int) and value > 999)):
        return hide(str(value))
    return on_text(value) if isinstance(value, str) else value


def _hide_by_context(text: str, hide: Callable[[str], str]) -> str:
    def hide_service(url: re.Match[str]) -> str:
        return url[0] if _PLAIN_SCHEME.fullmatch(url[1]) else f"{url[1]}://{hide(url[2])}"

    text = _URL.sub(hide_service, text)
    for pattern in _CONTEXTS:
        pieces, position = [], 0
        for found in pattern.finditer(text):
            if found.start() >= position and _holds_a_secret(found):
                secret = found["secret"].strip("'\"")
                pieces += [text[position : found.start("secret")], hide(secret)]
                position = found.end("secret")
        text = "".join([*pieces, text[position:]])
    return text


def _holds_a_secret(found: re.Match[str]) -> bool:
    if (name := found.groupdict().get("name")) is None:
        return True
    is_in_query = found.string[found.start() - 1 : found.start()] in ("?", "&")
    is_in_query = is_in_query and _snake_case(name) in _SECRET_IN_QUERY
    return is_in_query or _is_secret_name(name, found["secret"])


def _is_secret_key(key: str, value: Any) -> bool:
    """Return whether a key, which may be a path such as `secrets.yaml:db.user`, holds secrets."""
    names = re.split(r"[.:/]", key)
    if not isinstance(value, Mapping) and _is_secret_name(names[-1], value):
        return True
    return any(_SECRET_BLOCK.search(_snake_case(each)) for each in names)


def _is_secret_name(name: str, value: Any = None) -> bool:
    name = _snake_case(name)
    if name.endswith("key") and isinstance(value, str) and _RANDOM_TEXT.search(value):
        return True
    return bool(_SECRET_NAME.search(name)) and not _PUBLIC_NAME.search(name)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower()
