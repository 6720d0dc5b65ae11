from threading import Barrier

import pytest
from hypothesis import given, strategies as st

from bitstore.store.backends import url as urls
from bitstore.store.backends.url import ReadAhead, RingFile, Url
from pipelines.reliability.services import http_server

KEYS = [str(number) for number in range(60)]


@pytest.fixture
def server(tmp_path):
    for key in KEYS:
        (tmp_path / key).write_text(key * 1000)
    with http_server(tmp_path) as server:
        yield server


def scan(files, keys):
    for key in keys:
        files.read_ahead(key, iter(KEYS[int(key) + 1 :]))
        assert files.read(key, 10**6) == key.encode() * 1000


def test_one_thread_has_many_requests_under_way_and_a_second_pass_makes_none(server):
    together, admit = Barrier(16, timeout=60), server.admit

    def answer_sixteen_only_together(path):
        if 30 <= int(path[1:]) < 46:
            together.wait()
        return admit(path)

    server.admit = answer_sixteen_only_together
    scan(ReadAhead(Url(server.url)), KEYS * 2)
    assert not together.broken
    assert sorted(server.requests) == sorted(f"/{key}" for key in KEYS)


def test_scattered_reads_fetch_little_more(server):
    scan(ReadAhead(Url(server.url)), KEYS[::20])
    assert len(server.requests) <= 9


def test_a_file_that_was_not_hinted_at_is_read_anew(server, tmp_path):
    files = ReadAhead(Url(server.url))
    assert files.read("1", 3) == b"111"
    (tmp_path / "1").write_text("new")
    assert files.read("1", 3) == b"new"


@pytest.mark.parametrize("trouble", ["small", "full"])
def test_reads_are_right_with_little_or_no_temporary_space(server, trouble, hook):
    def full(*_):
        raise OSError

    hook(urls, "RingFile", lambda _: RingFile(5000))
    if trouble == "full":
        hook(RingFile, "append", full)
    scan(ReadAhead(Url(server.url)), KEYS[:20] * 2)


@given(st.lists(st.binary(min_size=1, max_size=12), min_size=1, max_size=30))
def test_a_ring_gives_what_was_written_or_nothing(pieces):
    ring = RingFile(32)
    extents = [ring.append(piece) for piece in pieces]
    assert all(ring.read([extent]) in (piece, None) for extent, piece in zip(extents, pieces, strict=True))
    assert ring.read(extents[-2:]) == b"".join(pieces[-2:]) or len(pieces[-1]) + len(pieces[-2]) > 21
