from pathlib import Path

import pytest

from bitstore.io.urls import is_url, local_path, redact, redact_all


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://host:8080/a/b.zarr?sig=secret#secret", "https://host:8080/a/b.zarr"),
        ("https://me:secret@host/a", "https://host/a"),
        ("https://secret@host/a", "https://host/a"),
        ("https://me:sec@ret@host/a", "https://host/a"),
        ("https://me:sec/re?t@host/a", "https://host/a"),
        ("https://host:80/a?mail=me@secret", "https://host:80/a"),
        ("http://[::1]:80/a@b", "http://[::1]:80/a@b"),
        ("hf://datasets/team/store@main/a", "hf://datasets/team/store@main/a"),
    ],
)
def test_secrets_are_left_out(url, shown):
    assert redact(url) == shown
    assert redact_all(f"Cannot read '{url}'. Try s3://.") == f"Cannot read '{shown}'. Try s3://."


def test_paths_are_not_urls(tmp_path):
    assert not any(map(is_url, ["C://data/a.csv", r"C:\data", "a/b://c", Path("s3://a"), None]))
    assert local_path((tmp_path / "a b.csv").as_uri()) == tmp_path / "a b.csv"
