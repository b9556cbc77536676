"""What a store promises, on every kind of storage."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from angiosweep.errors import UserError
from angiosweep.store import layout, staging
from angiosweep.store.files import Files, StoreError
from angiosweep.store.tables import create_store, open_store
from tests.toys import scores, write_phantoms


def attempt(trial, name, state, minute):
    when = datetime(2026, 1, 1, 0, minute, tzinfo=UTC)
    return {"trial": trial, "attempt": name, "state": state, "created": when, "shelf": "s"}


def test_files_are_written_listed_read_and_removed(uri, tmp_path):
    files = Files(uri)
    assert files.listing("a") == {}
    files.write("a/b [1]/c*.bin", b"one")
    files.write("ab/d", b"two")
    assert list(files.listing("a")) == ["a/b [1]/c*.bin"]
    assert files.read_all(["ab/d", "gone", "a/b [1]/c*.bin"]) == {
        "ab/d": b"two",
        "a/b [1]/c*.bin": b"one",
    }
    files.download("ab/d", tmp_path / "copy")
    files.upload(tmp_path / "copy", "e")
    assert files.read("e") == b"two"
    files.remove(["e", "gone"])
    with pytest.raises(FileNotFoundError):
        files.download("e", tmp_path / "copy")


def test_readers_take_the_first_completed_attempt_and_only_its_rows(uri):
    store = create_store(uri)
    states = [("a", "started", 1), ("b", "complete", 2), ("c", "complete", 3), ("d", "failed", 4)]
    store.append("trials", [attempt("t", *state) for state in states])
    store.append("trials", [attempt("u", "a", "failed", 1), attempt("u", "b", "started", 2)])
    for name in "abc":
        key = {"trial": "t", "attempt": name, "evaluation": "e"}
        store.append("epochs", [key | {"epoch": 1}], "s")
        store.append("cases", [key | {"case": "x"}, key | {"evaluation": "cut short"}], "s")
        store.append("evaluations", [key])
    store = open_store(uri)
    assert store.trials.sort("trial").collect()["attempt", "state"].rows() == [
        ("b", "complete"),
        ("b", "started"),
    ]
    for table in (store.epochs, store.cases, store.evaluations):
        assert table.collect()["attempt"].to_list() == ["b"]


def test_two_jobs_write_and_compact_while_a_third_reads(uri):
    create_store(uri)
    written = set()

    def write(job):
        store = open_store(uri)
        for number in range(12):
            store.append("trials", [attempt(f"{job}{number}", "a", "complete", 0)])
            written.add(f"{job}{number}")
            store.compact("s", fan_in=2)

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, job) for job in "xy"]
        while not all(writer.done() for writer in writers):
            before = set(written)
            seen = open_store(uri).scan("trials").collect()["trial"]
            assert before <= set(seen) and seen.is_unique().all()
    assert [writer.result() for writer in writers] == [None, None]
    assert set(open_store(uri).trials.collect()["trial"]) == written
    assert len(Files(uri).listing("tables")) < 8


@pytest.mark.parametrize(
    "harm", [lambda data: data[:-9], lambda data: data.replace(b"bad", b"bat")]
)
def test_a_damaged_file_is_named_and_hides_nothing_else(uri, caplog, harm):
    store = create_store(uri)
    store.append("trials", [attempt("bad", "a", "complete", 0)])
    (name,) = store.files.listing("tables")
    store.files.write(name, harm(store.files.read(name)))
    for trial in "abcd":
        store.append("trials", [attempt(trial, "a", "complete", 0)])
    store.compact("s")
    assert sorted(open_store(uri).trials.collect()["trial"]) == list("abcd")
    assert name in caplog.text and name in store.files.listing("tables")


def test_a_missing_store_and_a_newer_one_are_refused(uri):
    with pytest.raises(UserError, match="no store at"):
        open_store(uri)
    Files(uri).write(layout.FORMAT_FILE, json.dumps({"format": layout.FORMAT + 1}).encode())
    for opener in (open_store, create_store):
        with pytest.raises(UserError, match="Upgrade angiosweep"):
            opener(uri)


def test_a_study_runs_there_and_any_parquet_reader_opens_it(uri, bench, cli, tmp_path):
    bench.run(options={"store": uri})
    bench.run(options={"store": uri})
    assert len(bench.epochs) == 3
    bench.run()
    assert scores(uri).equals(scores(bench.store))
    files = Files(uri)
    parts = files.read_all(files.listing("tables/epochs")).values()
    assert sum(pq.read_table(io.BytesIO(part)).num_rows for part in parts) == 3
    assert cli("report", "toys", "--store", uri, "-o", tmp_path / "report.html").returncode == 0


def test_a_staged_folder_is_fetched_once_and_checked(uri, tmp_path, monkeypatch):
    monkeypatch.setenv("ANGIOSWEEP_CACHE", str(tmp_path / "cache"))
    files, source = Files(uri), tmp_path / "file"
    source.write_bytes(b"pixels")
    assert staging.fetch(files, "packs", "one") is None
    for key in ("one", "two"):
        staging.publish(files, "packs", key, {"file": source})
    staging.fetch(files, "packs", "one")
    for key in ("one", "two"):
        files.write(f"staged/packs/{key}/file", b"rotten")
    assert (staging.fetch(files, "packs", "one") / "file").read_bytes() == b"pixels"
    with pytest.raises(StoreError, match="two/file is damaged"):
        staging.fetch(files, "packs", "two")


def test_data_on_s3_is_the_same_data(on_server, bench, cli):
    folder, remote = write_phantoms(bench.folder / "ours", 0), Files(on_server("moto"))
    for path in folder.rglob("*.png"):
        remote.upload(path, path.relative_to(folder).as_posix())
    bench.run(options={"data": folder})
    bench.run(options={"data": remote.uri})
    assert len(bench.epochs) == 3
    remote.remove(["masks/3.png", "images/3.png"])
    assert json.loads(cli("data", "check", remote.uri, "--format", "json").stdout)["images"] == 11


def test_wrong_keys_are_named_at_once_and_lose_nothing(on_server, bench, cli, monkeypatch):
    uri = on_server("seaweedfs")
    bench.run(options={"store": uri})
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret-key")
        result = cli("run", bench.folder / "toys.yaml", "seeds=2", "--store", uri)
    assert result.returncode == 2
    assert "Check AWS_ACCESS_KEY_ID" in result.stderr and "not-the-secret" not in result.stderr
    assert open_store(uri).trials.collect()["state"].to_list() == ["complete"]


def test_a_write_outlasts_the_death_of_the_server(on_server, seaweedfs):
    files = Files(on_server("seaweedfs"), patience=90)
    files.write("before", b"kept")
    seaweedfs.stop()
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(files.write, "during", b"late")
        seaweedfs.start()
        writing.result()
    assert files.read_all(["before", "during"]) == {"before": b"kept", "during": b"late"}


def test_a_missing_bucket_and_keys_in_the_url_are_named(on_server):
    on_server("moto")
    with pytest.raises(UserError, match="does not exist"):
        create_store("s3://no-such-bucket/store")
    with pytest.raises(UserError, match="AWS_ACCESS_KEY_ID") as refusal:
        Files("s3://key:hunter2@bucket/store")
    assert "hunter2" not in str(refusal.value)
