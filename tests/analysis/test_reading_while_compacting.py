"""Results must read the same before, during and after the merging of a store's files."""

from concurrent.futures import ThreadPoolExecutor

from polars.testing import assert_frame_equal

from angiosweep.analysis.compare import compare
from angiosweep.analysis.leaderboard import leaderboard
from angiosweep.store import layout
from angiosweep.store.tables import create_store, open_store


def test_a_reader_misses_no_row_while_two_jobs_write_and_compact(tmp_path):
    written = set()

    def job(name):
        store = create_store(tmp_path)
        for number in range(60):
            store.append("trials", [{"trial": f"{name}{number}", "state": "complete"}])
            written.add(f"{name}{number}")
            store.compact("shelf")

    reader = create_store(tmp_path)
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(job, name) for name in "ab"]
        while not all(each.done() for each in jobs):
            before = set(written)
            found = reader.scan("trials").collect()["trial"]
            assert before <= set(found) and found.is_unique().all()
        for each in jobs:
            each.result()
    assert open_store(tmp_path).trials.collect().height == 120
    assert len(list(tmp_path.rglob("*.parquet"))) < 15


def test_compaction_changes_no_result(lab, noisy):
    arms = {"a": noisy(0.7), "b": noisy(0.8)}
    for seeds in range(1, 6):
        lab.study("s", {arm: table[:seeds] for arm, table in arms.items()})
        store = lab.store
    before = leaderboard(store), compare(store, "s")
    files = len(store.files.listing("tables"))
    store.compact(layout.shelf_of("s"))
    assert len(store.files.listing("tables")) < files
    assert_frame_equal(before[0], leaderboard(store))
    assert_frame_equal(before[1], compare(store, "s"))


def test_compare_opens_no_other_studys_cases(lab, noisy, monkeypatch):
    for name in ("ours", "theirs"):
        lab.study(name, {"a": noisy(0.7), "b": noisy(0.8)})
    store = open_store(lab.path)
    opened, read_all = [], store.files.read_all
    monkeypatch.setattr(store.files, "read_all", lambda n: opened.extend(n) or read_all(n))
    compare(store, "ours")
    shelves = {name.split("/")[2] for name in opened if name.startswith("tables/cases")}
    assert shelves == {layout.shelf_of("ours")}
