import shutil

import pytest

from angiosweep.digests import code_digest
from angiosweep.study import identity
from angiosweep.study.config import parse_config
from angiosweep.study.merging import merge
from tests.tiny import tiny_moe


@pytest.fixture
def recipe(tiny_weights):
    return lambda **changes: identity.recipe_of(
        parse_config(merge(tiny_moe(tiny_weights), changes))
    )


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Changes a copy of the package's source, which identities are then read from."""
    copy = shutil.copytree(identity.PACKAGE, tmp_path / "angiosweep")
    monkeypatch.setattr(identity, "PACKAGE", copy)

    def change(file, old, new):
        source = (copy / file).read_text()
        assert old in source
        (copy / file).write_text(source.replace(old, new))
        identity._source.cache_clear()

    yield change
    identity._source.cache_clear()


def test_code_counts_and_comments_do_not():
    plain = b"def f(x):\n    return x + 1\n"
    dressed = b'"""Doc."""\r\ndef f( x ):  # why\r\n    """Doc."""\r\n\r\n    return (x+1)\r\n'
    assert code_digest(plain) == code_digest(dressed) != code_digest(plain.replace(b"1", b"2"))


@pytest.mark.parametrize(
    ("file", "old", "new", "retrains"),
    [
        ("models/moe.py", "# eq. 7", "# equation seven", False),
        ("models/moe.py", "a=5**0.5", "a=0", True),
        ("models/decoder.py", "-2.5", "-2", True),
        ("training/augment.py", "ON_VESSEL = 0.5", "ON_VESSEL = 0.4", True),
        ("training/losses.py", "import torch", "import torch, os", True),
        ("models/transcc.py", "import ", "import os, ", False),
        ("scoring/metrics.py", "import numpy", "import os, numpy", False),
    ],
)
def test_only_edits_to_a_trials_own_code_change_it(recipe, edit, file, old, new, retrains):
    before, scoring = recipe().id, identity.scoring_id(2)
    edit(file, old, new)
    assert (recipe().id != before) == retrains
    assert (identity.scoring_id(2) != scoring) == file.startswith("scoring")


def test_all_training_code_is_accounted_for():
    files = {f"training/{path.name}" for path in (identity.PACKAGE / "training").glob("*.py")}
    where_used = {"training/losses.py", "training/masking.py"}
    execution = ("__init__", "compiled", "costs", "probe", "recompute", "replay")
    without_effect = {f"training/{name}.py" for name in execution}
    assert files - set(identity.SHARED) == where_used | without_effect


def test_pretrained_weights_count_by_content_not_by_place(recipe, tiny_weights, tmp_path):
    moved = shutil.copy(tiny_weights, tmp_path / "moved.safetensors")
    assert recipe(model={"weights": str(moved)}).id == recipe().id
    moved.write_bytes(moved.read_bytes()[:-1] + b"\1")
    assert recipe(model={"weights": str(moved)}).id != recipe().id
    assert recipe(model={"weights": "random"}).id != recipe().id


def test_settings_count_only_where_they_have_an_effect(recipe):
    assert recipe(model={"top_k": "all"}).id == recipe(model={"top_k": 4}).id != recipe().id
    assert recipe(model={"stages": [], "experts": 8}).id == recipe(model={"stages": []}).id
    assert recipe(model={"scale": 1}).id == recipe(model={"scale": 1.0}).id
    assert recipe(train={"precision": "fp32"}).id == recipe().id
    assert recipe(train={"precision": "bf16"}).id != recipe().id
