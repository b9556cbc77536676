"""A store that format 1 wrote, from phantoms. Every later version must open it whole."""

import json
import shutil
from pathlib import Path

import pytest

from angiosweep import open_store

STORE = Path(__file__).with_name("format_1")
EXPECTED = json.loads(STORE.with_suffix(".json").read_text())


def test_every_row_is_there(caplog):
    store = open_store(STORE)
    assert {
        table: getattr(store, table).collect().height for table in EXPECTED["rows"]
    } == EXPECTED["rows"]
    assert not caplog.text


def test_its_scores_and_verdicts_stand(cli, tmp_path):
    def rows(*command):
        return json.loads(cli(*command, "--store", STORE, "--format", "json").stdout)

    board = {row["arm"]: row["dice"] for row in rows("leaderboard", "ablation")}
    assert board == pytest.approx(EXPECTED["dice"])
    differences = {row["arm"]: row["difference"] for row in rows("compare", "ablation")}
    assert differences == pytest.approx(EXPECTED["difference"])
    assert cli("report", "search", "--store", STORE, "-o", tmp_path / "r.html").returncode == 0


def test_copying_it_into_another_store_merges_them(bench):
    bench.run("base.model.width=7")
    shutil.copytree(STORE, bench.store, dirs_exist_ok=True)
    assert bench.table("trials").height == EXPECTED["rows"]["trials"] + 1
    assert set(bench.table("runs")["study"]) == {"toys", "ablation", "search", "routed"}
