"""Recognising a URL, and showing one without its secrets."""

import re
from pathlib import Path
from typing import Any

# A scheme has at least two letters, since one letter is a Windows drive.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)", re.DOTALL)
# The second form is a password that holds a / ? or # which should have been escaped.
_USER = re.compile(r"[^/?#]*@|[^/?#:\[]*:(?!\d*(?:[/?#]|$)).*@", re.DOTALL)
# pathlib collapses the double slash, and on Windows turns it round.
_MANGLED = re.compile(r"([A-Za-z][A-Za-z0-9+]+):[/\\](?![/\\])(.*)", re.DOTALL)
_IN_TEXT = re.compile(r"\b([a-z][a-z0-9+]+)://?(?!/)(\S*[^\s.,:;)'\"])", re.IGNORECASE)


def is_url(value: Any) -> bool:
    return isinstance(value, str) and _URL.fullmatch(value) is not None


def as_url(text: str) -> str | None:
    """The URL that a text is, or that it was before it was taken for a path."""
    if mangled := _MANGLED.fullmatch(text):
        if mangled[1].lower() == "file":
            return f"file:///{mangled[2]}"
        return f"{mangled[1]}://" + mangled[2].replace("\\", "/")
    return text if is_url(text) else None


def scheme_of(url: str) -> str:
    return url.partition("://")[0].lower()


def redact(url: str) -> str:
    """The URL without its user, password, query and fragment, any of which may hold a token."""
    rest = url.partition("://")[2]
    if user := _USER.match(rest):
        rest = rest[user.end() :]
    return f"{scheme_of(url)}://{re.split('[?#]', rest)[0]}"


def redact_all(text: str) -> str:
    """Redact each URL in a text, even one that has lost a slash by being taken for a path."""
    return _IN_TEXT.sub(lambda url: redact(f"{url[1]}://{url[2]}"), text)


def local_path(url: str) -> Path | None:
    """The path that a file:// URL stands for."""
    if scheme_of(url) != "file":
        return None
    from urllib.request import url2pathname  # slow to load, and seldom needed

    return Path(url2pathname(url.partition("://")[2].removeprefix("localhost")))
