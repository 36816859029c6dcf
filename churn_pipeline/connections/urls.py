"""Database URLs, and keeping the secrets in them out of files and messages."""

import re

import sqlalchemy as sa

from churn_pipeline.domain.errors import UsageError

_SECRET = r"pass|pwd|secret|token|credential|key|signature|jwt|authorization|cookie"
_SECRET += r"|(^|_)(sas|sig|auth)$"
_NOT_SECRET = r"(file|path|_url|_uri|_endpoint|_type|_id)$|^sslkey$|^ssl.key$|keyspace|passthrough"
# As in `odbc_connect=DSN=crm;PWD=…`, or in the JSON of `http_headers`.
_INNER_OPTION = re.compile(
    r"""([\w.-]+)["']?\s*[=:]\s*((?<==)\{(?:[^}]|}})*}|\{[^{}":]*}|"[^"]*"|[^;,\s{}]+)"""
)
_FILE_DATABASES = {"sqlite", "duckdb"}


def parse_url(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError(
            "The database URL cannot be read. Expected one such as sqlite:///bank.db "
            "or postgresql://user@host:5432/name."
        ) from None
    # What follows a first @ would be taken for the host, and be shown.
    if "@" in (url.host or "") or (url.password and re.search(r"://[^:]*:[^@]*@[^=]*@", text)):
        raise UsageError("The database URL has an @ in its password. Write it as %40.")
    is_on_a_server = url.get_backend_name() not in _FILE_DATABASES
    if re.search(r"^\d+/.*\?.*=", url.password or ""):  # a port, a database and an option
        raise UsageError("The database URL has an @ in one of its options. Write it as %40.")
    if is_on_a_server and url.username is None and "@" in (url.database or ""):
        raise UsageError("The database URL needs a colon after the user, as in user:password@host.")
    return url


def without_secrets(url: sa.URL) -> str:
    """Return the URL as it may be stored."""
    options = url.normalized_query
    secret = [name for name, values in options.items() if any(_secrets(name, v) for v in values)]
    database = url.database
    # Some drivers take options there, after a semicolon.
    if database and url.get_backend_name() not in _FILE_DATABASES and _secrets("", database):
        database = database.partition(";")[0] if ";" in database else None
    bare = url._replace(password=None, database=database).difference_update_query(secret)
    return bare.render_as_string()


def has_secrets(url: sa.URL) -> bool:
    return parse_url(without_secrets(url)) != url


def has_password(url: sa.URL) -> bool:
    return bool(url.password) or any(re.search("password|^pwd$", n.lower()) for n in url.query)


def shown_name(url: sa.URL) -> str:
    """Return the URL for messages: with no option, since any driver may call a secret anything."""
    return parse_url(without_secrets(url))._replace(query={}).render_as_string()  # type: ignore[arg-type]


def masked(text: str, url: sa.URL) -> str:
    """Return a driver's message without the URL's secrets."""
    options = [(name, value) for name, values in url.normalized_query.items() for value in values]
    found = [url.password, *(s for o in (*options, ("", url.database or "")) for s in _secrets(*o))]
    for secret in sorted(filter(None, found), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _secrets(name: str, value: str) -> list[str]:
    if _is_secret(name):
        return [value]
    inner = [held.strip('{}"') for key, held in _INNER_OPTION.findall(value) if _is_secret(key)]
    return inner + re.findall(r"://[^:/]*:([^@]+)@", value)  # a proxy's own URL


def _is_secret(name: str) -> bool:
    name = name.lower()
    return bool(re.search(_SECRET, name)) and not re.search(_NOT_SECRET, name)
