import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from angiosweep.data.phantoms import draw_patient
from angiosweep.data.settings import PhantomSettings
from angiosweep.scoring.masks import pack_masks, unpack_mask
from angiosweep.scoring.metrics import DISTANCES, METRICS, overlap, score_case
from angiosweep.scoring.summary import group_mean, summarise
from angiosweep.store.schema import TABLES

SHAPES = array_shapes(min_dims=2, max_dims=2, max_side=9)
PAIRS = SHAPES.flatmap(lambda shape: st.tuples(*[arrays(bool, shape).filter(np.any)] * 2))


def bar(columns, rows=slice(4, 7)):
    mask = np.zeros((12, 16), bool)
    mask[rows, columns] = True
    return mask


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("spacing", [None, (0.3, 0.45)])
@pytest.mark.parametrize("patient", range(3))
def test_metrics_equal_monai(spacing, patient):
    import torch
    from monai import metrics

    (_, truth), (_, other) = draw_patient(PhantomSettings(frames=2, size=128), patient)
    truth = truth[:100]
    prediction = np.roll(truth, 2, axis=1) | other[:100] & (np.arange(128) < 50)
    pair = [torch.from_numpy(mask)[None, None].float() for mask in (prediction, truth)]
    options = {"include_background": True, "spacing": spacing}
    matrix = metrics.get_confusion_matrix(*pair)
    expected = {
        "dice": metrics.compute_dice(*pair),
        "iou": metrics.compute_iou(*pair),
        "precision": metrics.compute_confusion_matrix_metric("precision", matrix),
        "recall": metrics.compute_confusion_matrix_metric("recall", matrix),
        "hd": metrics.compute_hausdorff_distance(*pair, **options),
        "hd95": metrics.compute_hausdorff_distance(*pair, percentile=95, **options),
        "assd": metrics.compute_average_surface_distance(*pair, symmetric=True, **options),
        "nsd": metrics.compute_surface_dice(*pair, [1.0], **options),
    }
    row = score_case(prediction, truth, spacing, 1.0)
    assert row["unit"] == ("mm" if spacing else "px")
    for name, value in expected.items():
        assert row[name] == pytest.approx(value.item(), abs=1e-4), name


@given(PAIRS)
def test_scores_are_bounded_symmetric_and_perfect_on_themselves(pair):
    one, other = score_case(*pair, None, 1), score_case(*pair[::-1], None, 1)
    for name in ("dice", "iou", "cldice", "nsd", *DISTANCES):
        assert one[name] == pytest.approx(other[name])
    assert one["precision"] == other["recall"] and 0 <= one["iou"] <= one["dice"] <= 1
    assert max(one["hd95"], one["assd"]) <= one["hd"] + 1e-9
    same = score_case(pair[0], pair[0], None, 0)
    assert all(same[name] == (name not in DISTANCES) for name in METRICS)


def test_cldice_forgives_width_and_not_a_missing_stretch():
    line, half = bar(slice(0, 16), rows=5), bar(slice(0, 8), rows=5)
    wide = score_case(bar(slice(0, 16)), line, None, 1)
    assert wide["dice"] == 0.5 and wide["cldice"] > 0.9
    assert score_case(half, line, None, 1)["cldice"] == pytest.approx(2 / 3)


def test_a_miss_counts_and_an_empty_truth_does_not():
    some, none = bar(slice(2, 6)), bar(slice(0))
    miss, empty = score_case(none, some, (0.5, 0.5), 1), score_case(some, none, None, 1)
    assert all(miss[name] == (10 if name in DISTANCES else 0) for name in METRICS)
    assert empty["fp"] == 12 and all(empty[name] is None for name in METRICS)
    with pytest.raises(ValueError):
        overlap(some[:1], some)


def test_a_summary_averages_groups_first_and_never_px_with_mm():
    some, none = bar(slice(2, 6)), bar(slice(0))
    masks = [("a", some, some), ("a", some, some), ("b", none, some), ("c", some, none)]
    rows = [{"group": group, **score_case(*pair, None, 1)} for group, *pair in masks]
    summary = summarise(rows)
    expected = {"images": 4, "groups": 3, "empty": 1, "misses": 1, "empty_fp": 12, "unit": "px"}
    expected |= {"dice": 0.5, "image_dice": 2 / 3, "hd": 10}
    assert {name: summary[name] for name in expected} == expected
    assert set(summary) <= set(TABLES["evaluations"].columns)
    assert set(rows[0]) <= set(TABLES["cases"].columns)
    mixed = summarise([{**rows[0], "unit": "mm"}, *rows[1:]])
    assert mixed["dice"] == 0.5 and mixed["hd95"] is mixed["image_nsd"] is mixed["unit"] is None
    assert group_mean([None], ["a"]) is None


@given(st.dictionaries(st.from_regex(r"[a-cé/.# ]{1,9}", fullmatch=True), arrays(bool, SHAPES)))
def test_packed_masks_come_back(masks):
    data = pack_masks(iter(masks.items()))
    for name, mask in masks.items():
        np.testing.assert_array_equal(unpack_mask(data, name), mask, strict=True)
    assert not masks or len(np.load(io.BytesIO(data)).files) == 2 * len(masks)
