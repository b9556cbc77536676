import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

from angiosweep.errors import UserError
from angiosweep.study.config import canonical, parse_config
from angiosweep.study.load import load_study
from angiosweep.study.merging import flattened, with_settings

BASE = {"model": {"name": "moe_adapter", "backbone": "test_vit", "weights": "random"}}


def space_of(space, **more):
    study = {"name": "s", "base": BASE, "space": space, "budget": {"trials": 5}, **more}
    return [arm.space for arm in load_study(study).arms]


@given(st.permutations(range(4)), st.integers(0, 99))
def test_bounds_hold_and_settings_without_effect_are_not_sampled(order, seed):
    axes = [
        ("model.top_k", {"low": 1, "high": "model.experts"}),
        ("model.renormalise", [True, False]),
        ("model.experts", [1, 2, 4]),
        ("model.stages", {"subset_of": [1, 2], "allow_empty": True}),
    ]
    (space,) = space_of(dict(axes[i] for i in order))
    params = space.sample(optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)).ask())
    config = flattened(canonical(parse_config(with_settings(BASE, params))))
    assert params == {key: config[key] for key, _ in axes if config[key] is not None}
    assert space.replay(config) == params


def test_a_finite_space_lists_each_point_once():
    (space,) = space_of(
        {"model.top_k": {"low": 1, "high": "model.experts"}, "model.experts": [1, 3]}
    )
    points = [(p["model.experts"], p["model.top_k"]) for p in space.points()]
    assert points == [(1, 1), (3, 1), (3, 2), (3, 3)]
    assert space.replay({"model.experts": 3, "model.top_k": 4}) is None


def test_a_choice_of_loss_brings_that_losss_settings():
    (space,) = space_of({"train.loss.bce_weight": [0.1], "train.loss.name": ["bce", "dice_bce"]})
    assert list(space.points()) == [
        {"train.loss.name": "bce"},
        {"train.loss.name": "dice_bce", "train.loss.bce_weight": 0.1},
    ]


def test_an_arm_searches_neither_what_it_sets_nor_what_it_lacks():
    arms = {
        "moe": {},
        "single": {"model": {"experts": 1, "top_k": 1}},
        "unet": {"model": {"name": "unet"}, "space": {"model.width": [8, 16]}},
    }
    spaces = space_of({"model.experts": [2, 4], "train.lr": {"low": 0.1, "high": 1}}, arms=arms)
    assert [sorted(space.axes) for space in spaces] == [
        ["model.experts", "train.lr"],
        ["train.lr"],
        ["model.width", "train.lr"],
    ]


@pytest.mark.parametrize(
    ("space", "more", "message"),
    [
        ({"train.lr": {"low": 2, "high": 1}}, {}, "space.train.lr: the range is empty"),
        ({"train.lr": {"low": 0, "high": 1, "log": True}}, {}, "start above 0"),
        ({"train.lr": {"low": 0.1}}, {}, "high: is missing"),
        ({"model.experts": []}, {}, "choices is empty"),
        ({"model.experts": 4}, {}, "expected a list"),
        ({"model.experts": [2, "many"]}, {}, "'many' will not do"),
        ({"model.exprts": [2]}, {}, "Did you mean 'model.experts'"),
        ({"model.top_k": {"low": 1, "high": "model.expert"}}, {}, "Did you mean 'model.experts'"),
        ({"model.sites": {"low": 1, "high": 2}}, {}, "model.sites"),
        (
            {
                "model.top_k": {"low": 1, "high": "model.experts"},
                "model.experts": {"low": "model.top_k", "high": 4},
            },
            {},
            "depend on each other",
        ),
        ({"model.experts": [2]}, {"budget": {"trials": 0}}, "trials must be above 0"),
        ({"model.experts": [2]}, {"budget": {"hours": 0}}, "hours must be above 0"),
        ({"model.experts": [2]}, {"data": {"folds": 3}}, "cannot use data.folds"),
    ],
)
def test_a_faulty_space_is_named(space, more, message):
    with pytest.raises(UserError, match=message):
        space_of(space, **more)
