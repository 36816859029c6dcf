"""An Airflow Connection as a SQLAlchemy URL."""

import json
import re
from typing import Any
from urllib.parse import quote, quote_plus, urlencode

from churn_pipeline.airflow.versions import AirflowException

# Other extras are for Airflow's own hook, and the driver would refuse them.
_DRIVER_OPTIONS = {
    "postgres": r"ssl\w+|gss\w+|keepalives\w*|krbsrvname|options|host|hostaddr|service|passfile"
    r"|target_session_attrs|load_balance_hosts|channel_binding|require_auth|requirepeer"
    r"|connect_timeout|tcp_user_timeout|application_name",
    "mysql": r"ssl.*|unix_socket|(connect|read|write)_timeout",
}
_KINDS = {"postgresql": "postgres", "mariadb": "mysql"}


def url_of(connection: Any) -> str:
    kind = _KINDS.get(scheme := connection.conn_type.partition("+")[0], scheme)
    if kind == "sqlite":
        return f"sqlite:///{connection.host or connection.schema}"
    if kind in _DRIVER_OPTIONS:
        return _of_own_driver(connection, kind)
    try:
        hook = connection.get_hook()
    except (AirflowException, ImportError):  # its provider is not installed
        return _url(connection, connection.extra_dejson)
    # Some providers leave a password unquoted, or write its spaces as plus signs.
    url: str = hook.get_uri()
    login, password = connection.login or "", connection.password or ""
    for careless in (f"{login}:{password}", f"{quote_plus(login)}:{quote_plus(password)}"):
        url = url.replace(f"://{careless}@", f"://{_credentials(login, password)}@")
    return url


def _of_own_driver(connection: Any, kind: str) -> str:
    """These providers' URLs lose TLS options or a socket, so only a token is asked of them."""
    extras, signed = connection.extra_dejson, {}
    options = {
        k: v for k, v in extras.items() if re.fullmatch(_DRIVER_OPTIONS[kind], k) and v != ""
    }
    options |= extras.get("sqlalchemy_query", {})
    if isinstance(tls := options.get("ssl"), str) and tls.startswith("{"):
        tls = json.loads(tls)
    if isinstance(tls, dict):
        del options["ssl"]
        options |= {f"ssl_{name}": value for name, value in tls.items()}
        options.setdefault("ssl_mode", "VERIFY_CA" if tls.keys() & {"ca", "capath"} else "REQUIRED")
    if str(extras.get("iam", False)).lower() == "true":
        granted = connection.get_hook().get_iam_token(connection)
        signed = dict(zip(("port", "password", "login"), reversed(granted), strict=False))
    if (connection.host or "").startswith("/"):
        options.setdefault("host" if kind == "postgres" else "unix_socket", connection.host)
        signed["host"] = None
    return _url(connection, options, **signed)


def _url(connection: Any, options: dict[str, Any], **instead: Any) -> str:
    login, password, host, port = (
        instead.get(name, getattr(connection, name)) or ""
        for name in ("login", "password", "host", "port")
    )
    address = (f"[{host}]" if host.count(":") > 1 else host) + (f":{port}" if port else "")
    place = f"{address}/{quote(connection.schema or '')}?{urlencode(options)}"
    return f"{connection.conn_type}://{_credentials(login, password)}@{place}"


def _credentials(login: str, password: str) -> str:
    return quote(login, safe="") + (f":{quote(password, safe='')}" if password else "")
