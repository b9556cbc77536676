import pytest
import torch
from safetensors.torch import load_file, save_file

from angiosweep.models.backbone import Backbone
from angiosweep.training.features import LIMIT_VARIABLE

LATE = {"model": {"stages": [4]}}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("angiosweep.training.features.cache_root", lambda: tmp_path / "cache")
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache/features"


@pytest.fixture
def uncached(train, monkeypatch):
    def run(changes):
        with monkeypatch.context() as patch:
            patch.setenv(LIMIT_VARIABLE, "0")
            return train(changes)[1]

    return run


def same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize(
    "model",
    [{}, {"stages": []}, {"sites": "taps"}, {"sites": "mlp"}, {"sites": "mlp", "stages": [3]}],
)
def test_cached_and_uncached_training_agree_to_the_bit(train, uncached, cache, model):
    expected = uncached({"model": model})
    assert not cache.exists()
    for _ in ("cold", "warm"):
        same(train({"model": model})[1], expected)
    assert any(cache.rglob("*"))


def test_it_agrees_with_whole_batches_within_rounding(train, cache, monkeypatch):
    cached = train(LATE | {"train": {"epochs": 1}})[1]
    monkeypatch.setattr("angiosweep.training.fit.reuse_features", lambda *_: None)
    torch.testing.assert_close(
        train(LATE | {"train": {"epochs": 1}})[1], cached, atol=1e-4, rtol=1e-3
    )


def test_another_arm_computes_only_the_test_image_again(train, cache, monkeypatch):
    train({"model": {"stages": []}})
    embedded, embed = [], Backbone.embed
    monkeypatch.setattr(Backbone, "embed", lambda *a: embedded.append(1) or embed(*a))
    train(LATE)
    assert len(embedded) == 2  # and one more image for counting FLOPs


@pytest.mark.parametrize(
    "train_changes",
    [
        {"precision": "bf16"},
        {"augment": "full"},
        {"augment": "none"},
        {"image_size": 48},
        {"crop": 16},
    ],
)
def test_other_views_and_precisions_read_nothing_stale(train, uncached, cache, train_changes):
    train(LATE)
    same(train(LATE | {"train": train_changes})[1], uncached(LATE | {"train": train_changes}))


def test_a_changed_backbone_or_image_reads_nothing_stale(
    train, uncached, cache, tiny_weights, tmp_path, monkeypatch
):
    before = train(LATE)[1]
    weights = load_file(tiny_weights)
    weights["blocks.2.mlp.fc1.weight"][0, 0] += 0.5
    save_file(weights, tmp_path / "changed.safetensors")
    changed = {"model": LATE["model"] | {"weights": str(tmp_path / "changed.safetensors")}}
    same(train(changed)[1], uncached(changed))
    monkeypatch.setattr(
        "angiosweep.data.pack.to_float", lambda grey, top: (grey / top).astype("f4")
    )
    after = train(LATE)[1]
    same(after, uncached(LATE))
    assert not torch.equal(after["decoder.head.weight"], before["decoder.head.weight"])


def test_damaged_entries_are_computed_again(train, cache):
    expected = train(LATE)[1]
    for number, path in enumerate(cache.glob("*/*")):
        path.write_bytes(bytes(path.stat().st_size) if number % 2 else path.read_bytes()[:99])
    same(train(LATE)[1], expected)


def test_the_cache_keeps_to_its_limit_and_makes_room_for_a_new_backbone(train, cache, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "0.00005")
    train(LATE)
    old = set(cache.glob("*/*"))
    train(LATE | {"train": {"image_size": 48}})
    assert 25_000 < sum(path.stat().st_size for path in cache.glob("*/*")) <= 50_000
    assert old and not old & set(cache.glob("*/*"))


def test_an_unfrozen_backbone_is_never_cached(train, cache):
    train({"model": {"frozen": False, "stages": [4]}})
    assert not cache.exists()
