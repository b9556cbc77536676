"""The guide's examples run, and its tables name every column."""

import re
import shlex
from pathlib import Path

import pytest

from angiosweep.store.schema import METRICS, TABLES

GUIDE = (Path(__file__).parents[2] / "docs" / "results-guide.md").read_text()


def examples(language):
    return "".join(re.findall(f"```{language}\n(.*?)```", GUIDE, re.DOTALL))


@pytest.fixture
def results(lab, noisy, monkeypatch):
    trained = {"top_k": {"settings": {"experts": 4}, "curve": [0.6, 0.8]}}
    lab.study("moe-ablation", {"no_adapter": noisy(0.7), "top_k": noisy(0.8)}, trained=trained)
    lab.search("moe-search", count=6)
    Path(lab.path).rename(lab.folder.with_name("results"))
    monkeypatch.chdir(lab.folder.parent)


def test_the_commands_run(results, cli):
    lines = examples("sh").splitlines()
    assert len(lines) > 10
    for line in lines:
        done = cli(*shlex.split(line)[1:])
        assert done.returncode == 0 and done.stdout.strip(), (line, done.stderr)


def test_the_python_examples_run(results):
    names = {}
    exec(examples("python"), names)
    assert names["board"]["arm"].to_list() == ["top_k", "no_adapter"]
    assert names["verdicts"]["verdict"].to_list() == ["better"]
    assert names["front"]["number"].to_list() == [5]
    assert names["curves"]["dice"].to_list() == pytest.approx([0.6, 0.8])
    assert names["hardest"]["arm"].to_list() == ["no_adapter"] * 5


@pytest.mark.parametrize("table", TABLES)
def test_every_column_is_described(table):
    section = GUIDE.split(f"### `{table}`")[1].split("###")[0]
    cells = "".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE))
    columns = {name for name in TABLES[table].columns if name.removeprefix("image_") not in METRICS}
    assert set(re.findall(r"`(\w+)`", cells)) - {"image_", "dice"} == columns
