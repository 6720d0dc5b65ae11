from threading import Event, Thread

import pytest

from bitstore.store.backends import uploads


def test_an_upload_waits_until_its_bytes_fit(monkeypatch):
    monkeypatch.setattr(uploads, "UPLOAD_BYTES", 10)
    under_way, answer, arrived = uploads.Uploads(), Event(), []

    def upload(key, _):
        if key == "first":
            answer.wait(60)
        arrived.append(key)

    under_way.start("first", b"123456", upload)
    under_way.start("fits", b"1234", upload)
    (late := Thread(target=under_way.start, args=("too large", b"12345", upload))).start()
    under_way.wait("fits")
    late.join(0.1)
    answer.set()
    late.join()
    under_way.finish()
    assert arrived == ["fits", "first", "too large"]


def test_a_failure_reaches_whoever_waits_for_it_and_stops_later_uploads():
    under_way = uploads.Uploads()
    under_way.start("a", b"x", lambda *_: 1 / 0)
    for job in (lambda: under_way.wait("a"), lambda: under_way.start("b", b"x", print)):
        with pytest.raises(ZeroDivisionError):
            job()
