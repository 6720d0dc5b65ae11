import io
import os
import pickle
import socket
import time
from contextlib import contextmanager
from itertools import count
from threading import Barrier, Event, Thread
from types import SimpleNamespace

import dask
import pytest
from botocore.awsrequest import AWSResponse
from botocore.credentials import InstanceMetadataProvider
from botocore.exceptions import ClientError, ConnectionClosedError
from urllib3 import HTTPResponse

import bitstore
from bitstore import StoreError
from bitstore.io.remote import s3 as client
from bitstore.store.backends import bucket
from bitstore.store.backends.bucket import Bucket
from pipelines.reliability import services
from tests import sizes
from tests.store import kit

TABLES = [kit.frame(20), kit.frame(15, 1, ["maybe"])]


@pytest.fixture
def quick_lease(shrink):
    shrink(sizes.QUICK_LEASE)


@contextmanager
def intercepted(monkeypatch, intercept):
    """Each request goes through `intercept(send, operation, key)`."""
    connection = client._connection()[0]
    real = connection._make_api_call

    def call(operation, parameters):
        return intercept(lambda: real(operation, parameters), operation, parameters.get("Key", ""))

    with monkeypatch.context() as patch:
        patch.setattr(connection, "_make_api_call", call)
        yield


def refusal(status, code, message=""):
    reply = {"Error": {"Code": code, "Message": message}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return ClientError(reply, "operation")


def objects(url):
    return {key: Bucket(url).read(key, 10**7) for key, _ in Bucket(url).sizes()}


def test_every_job_works_in_s3(url, path):
    kit.build(TABLES[0], url, nodes=70)
    bitstore.append(url, TABLES[1])
    store = bitstore.widen(url, TABLES, 130)
    whole = kit.expected(store.layer, TABLES)
    client.call("delete_object", f"{url}/bits/c/1/0")
    client.call("put_object", f"{url}/target/c/0", Body=b"other")
    assert bitstore.verify(url, TABLES).repaired == {"bits/c/1/0": "is missing", "target/c/0": "is damaged"}
    assert kit.contents(store) == kit.contents(bitstore.copy(url, path)) == whole
    assert kit.contents(bitstore.copy(path, f"{url}2")) == whole
    everything = [pickle.dumps(store), *objects(url).values()]
    assert not [data for data in everything if b"dummy" in data or b"127.0.0.1" in data]


def test_versions_are_kept_merged_and_erased_in_s3(url):
    first = kit.contents(reader := kit.build(TABLES[0], url, nodes=70))
    second = kit.contents(bitstore.append(url, TABLES[1], grow=False))
    bitstore.compact(url)
    assert kit.dies(22, lambda: bitstore.delete(url, "y == 'maybe'"), Bucket)
    assert kit.contents(reader) == first
    assert len(bitstore.delete(url, "y == 'maybe'")) == 20
    assert [kit.contents(bitstore.open(url, at)) for at in (1, 2)] == [first, second]
    assert bitstore.verify(url).ok and len(bitstore.versions(url)) == 3
    assert bitstore.verify(bitstore.compact(url, keep=1)).ok
    assert not [key for key, data in objects(url).items() if "kept" in key or b"maybe" in data]


def test_an_interrupted_overwrite_is_before_or_after(url, path):
    before = kit.contents(kit.build(TABLES[0], url, nodes=10))
    after = kit.contents(kit.build(TABLES[1], path, nodes=10))
    seen, steps = [], count(6, 4)  # Each run gets further, whether or not the last one saved its progress.
    while kit.dies(next(steps), lambda: kit.build(TABLES[1], url, nodes=10, overwrite=True), Bucket):
        seen.append(kit.contents(url))
        if seen[-1] == after:
            break
    assert seen[0] == before and seen[-1] == after and all(one in (before, after) for one in seen)
    kit.build(TABLES[1], url, nodes=10, overwrite=True)
    assert {key for key, _ in client.listing(url)} == kit.snapshot(path).keys() | {"ledger/lock"}


def test_a_table_in_s3_builds_the_store_that_it_builds_from_a_folder(url, path, tmp_path):
    files = [kit.csv(tmp_path / f"part-{seed}.csv", kit.frame(20, seed)) for seed in range(2)]
    kit.frame(20).to_parquet(parquet := tmp_path / "one.parquet")
    for file in (*files, parquet):
        client.call("put_object", f"{url}-{file.suffix[1:]}/{file.name}", Body=file.read_bytes())
    sources = {
        "parquet": parquet,
        "csv/part-*.csv": files,
        "csv/part-1.csv": files[1],
        "parquet/one.parquet": parquet,
    }
    for remote, local in sources.items():
        stores = (kit.build(source, path, nodes=10, overwrite=True) for source in (f"{url}-{remote}", local))
        assert kit.contents(next(stores)) == kit.contents(next(stores))
    with pytest.raises(bitstore.TableError, match=r"There is no file s3://.*typo\.csv"):
        kit.build(f"{url}-csv/typo.csv", path, overwrite=True)


def test_a_build_has_more_uploads_under_way_than_it_has_workers(url, path, monkeypatch, shrink):
    table, together, order = kit.frame(400), Barrier(20, timeout=60), count()

    def answer_twenty_only_together(send, operation, key):
        if operation == "PutObject" and "/bits/c/" in key and next(order) < together.parties:
            together.wait()
        return send()

    shrink(sizes.RARE_CHECKPOINTS)
    with intercepted(monkeypatch, answer_twenty_only_together), dask.config.set(num_workers=1):
        kit.build(table, url, nodes=128)
    assert kit.contents(url) == kit.contents(kit.build(table, path, nodes=128))


def test_a_failed_upload_commits_nothing_and_the_same_command_finishes(url, path, monkeypatch):
    def refuse_one_chunk(send, operation, key):
        if operation == "PutObject" and key.endswith("bits/c/1/0"):
            raise refusal(400, "EntityTooLarge")
        return send()

    with intercepted(monkeypatch, refuse_one_chunk), pytest.raises(StoreError, match=r"bits/c/1/0.*TooLarge"):
        kit.build(TABLES[0], url, nodes=128)
    with pytest.raises(StoreError, match="unfinished"):
        bitstore.open(url)
    assert kit.contents(kit.build(TABLES[0], url, nodes=128)) == kit.contents(
        kit.build(TABLES[0], path, nodes=128)
    )


def test_a_listing_goes_on_past_its_first_page(url):
    def two_a_page(params, **_):
        params["MaxKeys"] = 2

    for name in "abcde":
        client.call("put_object", f"{url}/{name}", Body=b"x")
    events, event = client._connection()[0].meta.events, "provide-client-params.s3.ListObjectsV2"
    events.register(event, two_a_page)
    try:
        assert dict(Bucket(url).sizes()) == dict.fromkeys("abcde", 1)
    finally:
        events.unregister(event, two_a_page)


def test_an_outage_of_many_requests_is_survived_and_a_wrong_endpoint_is_given_up_soon(url, monkeypatch, hook):
    client.call("put_object", f"{url}/file", Body=b"content")
    session, tries, pauses = client._connection()[0]._endpoint.http_session, count(1), []
    send = session.send

    def five_in_six_fail(request):
        if next(tries) % 6:
            raise ConnectionClosedError(endpoint_url="")
        return send(request)

    monkeypatch.setattr("botocore.endpoint.time", SimpleNamespace(sleep=pauses.append))
    hook(session, "send", five_in_six_fail)
    assert [Bucket(url).read("file", 10) for _ in range(30)] == [b"content"] * 30
    pauses.clear()
    with socket.socket() as unused, pytest.raises(StoreError, match=r"Cannot reach.*AWS_ENDPOINT_URL"):
        unused.bind(("127.0.0.1", 0))  # ours, and not listening
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{unused.getsockname()[1]}")
        Bucket(url).read("file", 10)
    assert len(pauses) == 2


def test_a_live_writer_is_respected(url, shrink):
    shrink(sizes.QUICK_RENEWAL)
    with Bucket(url).lock(), pytest.raises(StoreError, match="Another process is writing"):
        Bucket(url).lock().__enter__()


CHANGES = {
    "write a record": lambda files: files.write("zarr.json", b"stale"),
    "write a chunk": lambda files: files.write("bits/c/0/0", b"stale"),
    "move": lambda files: files.move("ledger/next/bits/c/0/0", "bits/c/0/0"),
    "delete": lambda files: files.delete(["bits/c/0/0"]),
}


def ignore_conditions(monkeypatch, ignored):
    call = client.call

    def careless(operation, url, **parameters):
        plain = {name: value for name, value in parameters.items() if not name.startswith("If")}
        return call(operation, url, **(plain if operation == ignored else parameters))

    monkeypatch.setattr(client, "call", careless)


@pytest.mark.parametrize(
    ("change", "ignored"), [*((name, "") for name in CHANGES), ("delete", "delete_object")]
)
def test_a_writer_that_loses_its_lease_before_any_request_changes_nothing(
    url, monkeypatch, change, ignored, shrink
):
    """The successor writes the very bytes that were there before, so no ETag tells the two apart."""
    shrink(sizes.EXPIRED_LEASE)
    ignore_conditions(monkeypatch, ignored)
    committed = {"zarr.json": b"record", "bits/c/0/0": b"chunk", "ledger/next/bits/c/0/0": b"staged"}

    def commit():
        for key, data in committed.items():
            client.call("put_object", f"{url}/{key}", Body=data)

    def suspend(send, *_):
        nonlocal requests
        requests += 1
        if requests == moment:
            with Bucket(url).lock():
                commit()
        return send()

    for moment in range(1, 20):
        commit()
        requests, stale = 0, Bucket(url)
        with stale.lock(), intercepted(monkeypatch, suspend):
            try:
                CHANGES[change](pickle.loads(pickle.dumps(stale)))
            except StoreError as error:
                assert "taken over" in str(error)
        if requests < moment:
            break
        assert objects(url) == committed
    assert moment > 2 and objects(url) != committed


def test_a_silent_writer_is_succeeded_and_told_so(url, quick_lease):
    silent = bucket.Lease(url, "silent")
    silent.take()
    assert kit.build(TABLES[0], url, nodes=10).n_rows == 20
    with pytest.raises(StoreError, match="taken over"):
        silent.check()


def test_lost_answers_and_conflicts_are_survived(url, path, monkeypatch, quick_lease):
    """Every other request either arrives and loses its answer, or is answered with 409."""
    counts, session = {}, client._connection()[0]._endpoint.http_session
    send = session.send

    def unreliable(request):
        """This is below botocore's retries."""
        what = request.method, request.url.rpartition("store.zarr")[2]
        counts[what] = count = counts.get(what, 0) + 1
        if count % 4 == 1:
            send(request).content  # noqa: B018
            raise ConnectionClosedError(endpoint_url="")
        if count % 4 == 2:
            body = io.BytesIO(b"<Error><Code>ConditionalRequestConflict</Code></Error>")
            return AWSResponse(request.url, 409, {}, HTTPResponse(body, preload_content=False))
        return send(request)

    with monkeypatch.context() as patch:
        patch.setattr(session, "send", unreliable)
        patch.setattr("botocore.endpoint.time", SimpleNamespace(sleep=lambda _: None))
        with Bucket(url).lock() as check:
            time.sleep(0.2)
            check()
        kit.build(TABLES[0], url, nodes=10)
    assert counts["PUT", "/ledger/lock"] > 8
    assert kit.contents(url) == kit.contents(kit.build(TABLES[0], path, nodes=10))
    assert not [key for key in objects(url) if key.startswith(("ledger/tmp", "ledger/lock"))]


def test_a_public_bucket_is_read_with_no_keys_and_no_search_for_an_instance_role(url, monkeypatch):
    expected = kit.contents(kit.build(TABLES[0], url, nodes=10))
    kit.build(TABLES[0], f"{url}-private", nodes=10)
    for key in objects(url):
        client.call("put_object_acl", f"{url}/{key}", ACL="public-read")
    asked = []
    monkeypatch.setattr(InstanceMetadataProvider, "load", lambda self: asked.append(self))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.delenv(name)
    assert kit.contents(url) == expected and not asked
    with pytest.raises(StoreError, match="read-only"):
        bitstore.append(url, TABLES[1])
    with pytest.raises(StoreError, match="not public, and no AWS credentials"):
        bitstore.open(f"{url}-private")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    assert not client.has_credentials(url) and asked


def test_refusals(s3, url, monkeypatch):
    client.call("put_object", f"{url}/theirs", Body=b"mine")
    with pytest.raises(StoreError, match="never replaced"):
        kit.build(TABLES[0], url, overwrite=True)
    with pytest.raises(StoreError, match="no store"):
        bitstore.open(f"{s3}/typo")
    with pytest.raises(StoreError, match="NoSuchBucket"):
        kit.build(TABLES[0], "s3://absent/store")

    def quoting(*_):
        raise refusal(403, "SignatureDoesNotMatch", f"bad signature from {services.SECRET}")

    with intercepted(monkeypatch, quoting), pytest.raises(StoreError, match="credentials") as error:
        bitstore.open(url)
    assert services.SECRET not in str(error.value) and error.value.__suppress_context__

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="ignores conditional writes"):
        ignore_conditions(patch, "put_object")
        kit.build(TABLES[0], f"{url}3")

    def no_writing(send, operation, _):
        if operation == "PutObject":
            raise refusal(403, "AccessDenied")
        return send()

    with intercepted(monkeypatch, no_writing), pytest.raises(StoreError, match="read-only"):
        kit.build(TABLES[0], f"{url}2")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.parametrize("place", ["zip", "s3", "http"])
def test_a_store_that_was_opened_before_a_fork_is_read_on_both_sides(url, path, place):
    expected = kit.build(kit.frame(200), url if place == "s3" else path, nodes=100).bits.words()
    with services.http_server(path) as server:
        zipped = place == "zip" and bitstore.copy(path, path.with_suffix(".zip"))
        store = bitstore.open({"zip": zipped, "s3": url, "http": server.url}[place])
        store.bits[:1].words()

        def reads_rightly():
            return all((store.bits.words() == expected).all() for _ in range(30 if zipped else 1))

        if not (child := os.fork()):
            try:
                os._exit(not reads_rightly())
            finally:
                os._exit(2)
        assert reads_rightly()
        assert os.waitpid(child, 0)[1] == 0


def test_an_upload_waits_until_its_bytes_fit(shrink):
    shrink(sizes.FEW_UPLOAD_BYTES)
    under_way, answer, arrived = bucket.Uploads(), Event(), []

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
    under_way = bucket.Uploads()
    under_way.start("a", b"x", lambda *_: 1 / 0)
    for job in (lambda: under_way.wait("a"), lambda: under_way.start("b", b"x", print)):
        with pytest.raises(ZeroDivisionError):
            job()
