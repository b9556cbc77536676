import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from angiosweep.data.load import packed
from angiosweep.data.pack import Case
from angiosweep.data.prepare import prepare
from angiosweep.data.settings import DataSettings, PhantomSettings, Source, SplitSettings
from angiosweep.data.splits import divide, merged_groups
from angiosweep.errors import UserError
from tests.data.trees import SHAPE, pairs, picture, save, vessel

NAMES = [f"nj_{patient}_{view}" for patient in range(10) for view in "ab"]


def case(number, patient, image):
    return Case(
        str(number), "", None, str(patient), None, 1, 1, None, str(image), "", 1, False, 1, 0
    )


def files(subset):
    return [packed(subset.pack).cases[index].file for index in subset.indices]


def only_fold(path, **settings):
    (fold,) = prepare(DataSettings(str(path), **settings)).folds
    return fold


@pytest.fixture
def data(tmp_path):
    return pairs(tmp_path / "set", "images/{}.png", "masks/{}.png", NAMES)


@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 60)), min_size=12, max_size=40),
    st.integers(0, 9),
    st.sampled_from([None, 2, 3]),
)
def test_no_patient_or_image_is_ever_on_two_sides(rows, seed, folds):
    cases = [case(number, *row) for number, row in enumerate(rows)]
    groups = merged_groups(cases)
    assume(len(set(groups)) >= 4)
    divided = divide(cases, groups, SplitSettings(seed=seed), folds)
    everything = list(range(len(rows)))
    for parts in divided:
        assert all(parts.values()) and sorted(i for p in parts.values() for i in p) == everything
        for column in (0, 1):
            sides = [{rows[index][column] for index in part} for part in parts.values()]
            assert sum(map(len, sides)) == len(set.union(*sides))
    if folds:
        assert sorted(index for parts in divided for index in parts["test"]) == everything


def test_shares_and_seed():
    phantoms = PhantomSettings(20, 1, 32)
    one, other = (
        prepare(DataSettings(phantoms=phantoms, split=SplitSettings(0.1, 0.25, seed))).folds[0]
        for seed in (0, 1)
    )
    assert [len(subset.indices) for subset in (one.train, one.val, one.test)] == [13, 2, 5]
    assert one.test.content != other.test.content
    assert (
        prepare(DataSettings(phantoms=phantoms, split=SplitSettings(test=0))).folds[0].test is None
    )


def test_moving_renaming_and_recoding_files_changes_no_content(data, tmp_path):
    for name in NAMES:
        _, patient, view = name.split("_")
        new = tmp_path / f"moved/{99 - int(patient)}/{'yx'['ab'.index(view)]}"
        save(Path(f"{new}.tif"), picture(f"images/{name}.png").astype("u2") * 257)
        save(Path(f"{new}_gt.png"), vessel())
    before, after = only_fold(data), only_fold(tmp_path / "moved")
    for part in ("train", "val", "test"):
        assert getattr(before, part).content == getattr(after, part).content
    assert before.test.digest != after.test.digest


def test_a_corrected_test_mask_changes_only_the_test_set(data):
    before = only_fold(data)
    save(data / files(before.test)[0].replace("images", "masks"), np.roll(vessel(), 1))
    after = only_fold(data)
    assert (after.train.digest, after.val.digest) == (before.train.digest, before.val.digest)
    assert after.test.content != before.test.content


def test_empty_images_can_be_kept_out_of_training_only(data):
    for name in NAMES[::2]:
        save(data / f"masks/{name}.png", np.zeros(SHAPE, bool))
    kept, dropped = only_fold(data), only_fold(data, empty_slices=False)
    assert len(dropped.train.indices) * 2 == len(kept.train.indices) and dropped.val == kept.val


def test_blank_frames_do_not_join_patients(data):
    for name in NAMES[::2]:
        save(data / f"images/{name}.png", np.zeros(SHAPE, "u1"))
    before = only_fold(data).train
    assert len(set(before.groups)) == 6
    for path in list(data.rglob("*.png")):
        _, patient, view = path.name.split("_")
        path.rename(path.with_name(f"nj_{99 - int(patient)}_{view}"))
    assert only_fold(data).train.content == before.content


def test_an_official_split_is_kept_and_a_leaking_one_refused(tmp_path):
    pairs(tmp_path, "train/images/{}.png", "train/masks/{}.png", NAMES[:16])
    pairs(tmp_path, "test/images/{}.png", "test/masks/{}.png", NAMES[16:])
    fold = only_fold(tmp_path)
    assert sorted(files(fold.test)) == [f"test/images/{name}.png" for name in NAMES[16:]]
    assert (len(fold.train.indices), len(fold.val.indices)) == (14, 2)
    pairs(tmp_path, "test/images/{}.png", "test/masks/{}.png", ["nj_0_c"])
    with pytest.raises(UserError, match=r"1 patient.*nj_0_c.*official=false"):
        only_fold(tmp_path)
    fold = only_fold(tmp_path, split=SplitSettings(official=False))
    assert not set(fold.train.groups) & set(fold.test.groups)


def test_an_external_set_loses_what_training_has_seen(data, tmp_path):
    fold = only_fold(data)
    patient, copied = fold.train.groups[0], files(fold.val)[0]
    names = ["nj_50_a", "nj_51_a", "nj_51_b", f"{patient}_z"]
    other = pairs(tmp_path / "test", "{}.png", "{}_gt.png", names)
    shutil.copy(data / copied, other / "nj_51_a.png")
    second = pairs(tmp_path / "b/test", "{}.png", "{}_gt.png", [1])
    prepared = prepare(DataSettings(str(data), external=(str(other), Source(str(second)))))
    external = prepared.folds[0].external
    assert [subset.name for subset in external] == ["external_test", "external_test_2"]
    assert files(external[0]) == ["nj_50_a.png"] and prepared.folds[0].train == fold.train
    assert any("3 image(s) of 2 patient(s)" in note for note in prepared.notes)


def test_too_few_patients_are_refused(data):
    with pytest.raises(UserError, match=r"1 patient.*too few"):
        only_fold(data, group="^(nj)")
    with pytest.raises(UserError, match="too few for 11 folds"):
        only_fold(data, folds=11)


@pytest.mark.parametrize(
    "make",
    [
        lambda: SplitSettings(val=0),
        lambda: SplitSettings(0.5, 0.5),
        lambda: DataSettings(folds=1),
        lambda: DataSettings(labels=()),
        lambda: DataSettings(external=(Source(),)),
        lambda: DataSettings(tolerance=float("nan")),
    ],
)
def test_senseless_settings_are_refused(make):
    with pytest.raises(ValueError):
        make()


def test_two_manifests_know_a_patient_by_the_same_id(data):
    rows = [f"images/{name}.png,masks/{name}.png,{name.split('_')[1]}" for name in NAMES]
    for name, chosen in {"main": rows[:12:2], "other": rows[1::2]}.items():
        (data / f"{name}.csv").write_text("\n".join(["image,mask,patient", *chosen]))
    fold = only_fold(data / "main.csv", external=(str(data / "other.csv"),))
    tested = files(fold.test)[0].replace("_a", "_b")
    assert set(files(fold.external[0])) == {tested, *(f"images/{n}.png" for n in NAMES[13::2])}
