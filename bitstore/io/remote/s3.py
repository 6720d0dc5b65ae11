"""The client for s3://. Without credentials it sends unsigned requests, which a public bucket answers."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from http import HTTPStatus
from typing import Any

from bitstore.io.remote import (
    ATTEMPTS,
    CONNECT_SECONDS,
    FIRST_PAUSE_SECONDS,
    PIECE_BYTES,
    SILENCE_SECONDS,
    NoRangesError,
    RefusedError,
    RemoteError,
    Stream,
    TransientError,
    range_header,
    whole_size,
)
from bitstore.io.urls import redact
from bitstore.runtime.parallel import CONCURRENCY

# The standard mode has a quota of retries, which many requests under way use up in an outage of a second.
_RETRIES = {"mode": "legacy", "total_max_attempts": 7}


class _RetryRules:
    """What botocore's rules lack. A call gives the pause before a retry, or None to leave it to them."""

    answered = False

    def __call__(self, response: Any, attempts: int, caught_exception: Any, **_: Any) -> float | None:
        if response is None:
            if self.answered or attempts < 3:
                return None
            raise caught_exception  # A service that has never answered is more likely mistyped than down.
        self.answered = True
        # Two conditional requests have overlapped, and S3 asks for this one to be repeated.
        conflict = response[0].status_code == HTTPStatus.CONFLICT and attempts < ATTEMPTS
        return FIRST_PAUSE_SECONDS * 1.8**attempts if conflict else None


@lru_cache(1)
def _connect(process: int, settings: tuple[tuple[str, str], ...]) -> tuple[Any, bool]:
    """A forked process must not share its parent's connections, and new settings need a new client."""
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.session import Session

    session = Session()
    # Off EC2, the request for an instance's role stalls for seconds, so it is made only on request.
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        session.get_component("credential_provider").remove("iam-role")
    signed = session.get_credentials() is not None
    config = Config(
        signature_version=None if signed else UNSIGNED,
        max_pool_connections=4 * CONCURRENCY,
        connect_timeout=CONNECT_SECONDS,
        read_timeout=SILENCE_SECONDS,
        retries=dict(_RETRIES),
    )
    client = session.create_client("s3", config=config)
    client.meta.events.register_first("needs-retry.s3", _RetryRules())
    return client, signed


def _connection() -> tuple[Any, bool]:
    settings = tuple((name, os.environ[name]) for name in list(os.environ) if name.startswith("AWS_"))
    return _connect(os.getpid(), settings)


def has_credentials(url: str) -> bool:
    with _own_errors(url):
        return _connection()[1]


def bucket_and_key(url: str) -> dict[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    if not re.fullmatch(r"[\w.-]+", bucket) or "?" in key:
        # The address may hold a secret, so this does not repeat it.
        raise RemoteError(
            "Write an S3 address as s3://bucket/prefix, with no password or query. Credentials go in "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or in ~/.aws."
        )
    return {"Bucket": bucket, "Key": key}


@contextmanager
def _own_errors(url: str) -> Iterator[None]:
    try:
        from botocore import exceptions
    except ImportError:
        raise RemoteError('S3 needs an extra package. In a clone of bitstore: pip install ".[s3]"') from None
    try:
        yield
    except exceptions.ClientError as error:
        raise _refusal(url, error.response) from None
    except (exceptions.BotoCoreError, ValueError) as error:
        raise RemoteError(_advice(url, type(error).__name__)) from None


def _refusal(url: str, response: dict[str, Any]) -> Exception:
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    code = response.get("Error", {}).get("Code") or str(status)
    if code in ("NoSuchKey", "404"):
        return FileNotFoundError(errno.ENOENT, "No such object", redact(url))
    if code == "InvalidRange":
        return NoRangesError(url)
    if status == 403 and not _connection()[1]:
        return RefusedError(
            f"{redact(url)} is not there or is not public, and no AWS credentials were found. Set "
            "AWS_PROFILE or AWS_ACCESS_KEY_ID; for an EC2 instance's role, AWS_EC2_METADATA_DISABLED=false.",
            status,
        )
    return RefusedError(_advice(url, code), status)


def _advice(url: str, code: str) -> str:
    return (
        f"Cannot reach {redact(url)} ({code}). Check the bucket's name, your AWS credentials and "
        "AWS_ENDPOINT_URL, then run the command again."
    )


def call(operation: str, url: str, **parameters: Any) -> Any:
    """The reply to one of botocore's operations on an object. The request may be sent more than once."""
    parameters |= bucket_and_key(url)
    with _own_errors(url):
        return getattr(_connection()[0], operation)(**parameters)


@contextmanager
def stream(url: str, span: range | None, cached: bool) -> Iterator[Stream]:
    reply = call("get_object", url, **({"Range": range_header(span)} if span else {}))

    def pieces() -> Iterator[bytes]:
        from botocore.exceptions import BotoCoreError
        from urllib3.exceptions import HTTPError

        try:
            yield from reply["Body"].iter_chunks(PIECE_BYTES)
        except (BotoCoreError, HTTPError) as error:  # botocore's retries end once the headers have come
            raise TransientError(type(error).__name__) from None

    with closing(reply["Body"]):
        size = whole_size(url, span, reply.get("ContentRange")) if span else reply.get("ContentLength")
        yield Stream(pieces(), size, reply.get("ETag"))


def listing(url: str) -> Iterator[tuple[str, int]]:
    bucket, prefix = bucket_and_key(f"{url.rstrip('/')}/").values()
    with _own_errors(url):
        for page in _connection()[0].get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
            for entry in page.get("Contents", ()):
                if not entry["Key"].endswith("/"):
                    yield entry["Key"].removeprefix(prefix), entry["Size"]
