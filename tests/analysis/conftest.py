"""Stores filled as `angiosweep run` fills them, with scores that the test chooses."""

import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from angiosweep.digests import digest
from angiosweep.store import layout
from angiosweep.store.schema import METRICS, TABLES
from angiosweep.store.tables import create_store


class Lab:
    """Writes rows on a clock that ticks once per call. They are stored when `store` is read."""

    def __init__(self, folder):
        self.folder = folder
        self._store = create_store(folder)
        self._rows = defaultdict(list)
        self._frames = defaultdict(list)
        self._done = set()
        self._now = datetime(2026, 1, 1, tzinfo=UTC)

    @property
    def store(self):
        for (table, shelf), rows in self._rows.items():
            self._store.append(table, rows, shelf)
        for shelf, frames in self._frames.items():
            self._store.append("cases", pl.concat(frames), shelf)
        self._rows.clear()
        self._frames.clear()
        return self._store

    @property
    def path(self):
        return self.store.uri

    def add(self, table, row, shelf=None):
        self._now += timedelta(seconds=1)
        shelf = shelf if TABLES[table].shelved else None
        self._rows[table, shelf].append({"created": self._now} | row)

    def run(self, study, contrasts=(), splits=("val", "test"), folds=1, digests=None, **fields):
        cohort = fields.get("cohort", "c0ffee00")
        run = {
            "run": digest([study, str(self._now)]),
            "study": study,
            "kind": "ablation",
            "definition": "{}",
            "contrasts": [{"arm": arm, "reference": other} for arm, other in contrasts],
            "margin": 0.005,
            "dataset": "clinic",
            "synthetic": False,
            "cohort": cohort,
            "scoring": "5c0e1234",
            "sets": [
                {
                    "fold": fold,
                    "split": split,
                    "data": (digests or {}).get(split, digest([cohort, split, fold])),
                    "pack": "no-such-pack",
                    "images": 24,
                    "groups": 12,
                }
                for fold in range(folds)
                for split in ("train", *splits)
            ],
            "versions": '{"torch": "2.9.0"}',
            "git_commit": "abc1234",
        } | fields
        self.add("runs", run)
        return run

    def enrol(self, run, arm, seed, recipe=None, fold=0, role="arm", **fields):
        recipe = recipe or arm
        member = {
            "study": run["study"],
            "run": run["run"],
            "arm": arm,
            "role": role,
            "trial": digest([recipe, seed, fold, run["cohort"]]),
            "recipe": digest(recipe),
            "seed": seed,
            "fold": fold,
            "pruned": False,
        } | fields
        self.add("studies", member)
        return member

    def train(self, run, member, scores=None, state="complete", curve=(), settings=None, **fields):
        """`scores` maps a split to one Dice, one for each patient, or rows of cases."""
        shelf = layout.shelf_of(run["study"])
        key = {"trial": member["trial"], "attempt": fields.get("attempt", "first")}
        if (done := (*key.values(), state)) in self._done:
            return  # nothing is trained twice
        self._done.add(done)
        config = {"model": {"name": "net"} | (settings or {}), "train": {"lr": 0.0003}}
        row = key | {
            "recipe": member["recipe"],
            "seed": member["seed"],
            "model": "net",
            "config": json.dumps(config),
            "code": '{"net.py": "c0de"}',
            "run": run["run"],
            "shelf": shelf,
            "device": "cpu",
            "workers": 1,
        }
        self.add("trials", row | {"state": "started"})
        for epoch, dice in enumerate(curve, 1):
            self.add("epochs", key | {"epoch": epoch, "dice": dice, "loss": 1 - dice}, shelf)
        for split, values in (scores or {}).items():
            self.score(run, member, split, values, key["attempt"])
        costs = {"parameters": 2_500_000, "active_parameters": 2_000_000, "flops": 10**9}
        if state != "started":
            self.add("trials", row | costs | {"state": state, "epochs": len(curve)} | fields)

    def score(self, run, member, split, values, attempt="first"):
        data = next(
            each["data"]
            for each in run["sets"]
            if (each["split"], each["fold"]) == (split, member["fold"])
        )
        if isinstance(values, pl.DataFrame):
            cases = values
        else:
            dice = np.atleast_1d(np.asarray(values, float))
            owner = member["fold"] if split in ("val", "test") else "x"
            groups = [f"p{owner}-{index}" for index in range(len(dice))]
            cases = pl.DataFrame(
                {"case": [f"{g}.png" for g in groups], "group": groups, "dice": dice}
            )
        key = {
            "evaluation": digest([member["trial"], data, run["scoring"]]),
            "trial": member["trial"],
            "attempt": attempt,
            "split": split,
        }
        shelf = layout.shelf_of(run["study"])
        rest = {name: pl.lit(value) for name, value in (key | {"unit": "px"}).items()}
        cases = cases.with_columns(hd95=100 * (1 - pl.col("dice")), **rest)
        self._frames[shelf].append(cases)
        by_group = cases.group_by("group").agg(pl.col("dice", "hd95").mean())
        means = {name: by_group[name].mean() for name in METRICS if name in by_group.columns}
        counts = {"images": cases.height, "groups": by_group.height, "empty": 0, "misses": 0}
        where = {"data": data, "scoring": run["scoring"], "shelf": shelf, "unit": "px"}
        self.add("evaluations", key | means | counts | where | {"image_dice": cases["dice"].mean()})
        return key["evaluation"]

    def study(self, name, arms, contrasts=None, val=None, trained=None, **fields):
        """An ablation from each arm's test Dice by seed and patient; validation is alike."""
        first, *others = arms
        pairs = [(arm, first) for arm in others] if contrasts is None else contrasts
        run = self.run(name, pairs, **fields)
        members = [
            (self.enrol(run, arm, seed, recipe=f"{name}/{arm}"), scores)
            for arm, table in arms.items()
            for seed, scores in enumerate(table, 1)
        ]
        for member, scores in members:
            both = {"val": (val or {}).get(member["arm"], np.mean(scores)), "test": scores}
            self.train(run, member, both, **(trained or {}).get(member["arm"], {}))
        return run

    def search(self, name="hunt", objectives=("dice",), arms=("search",), count=14, **fields):
        """Dice grows with `experts` and ignores `noise`. The second-best candidate wins."""
        space = {
            "model.experts": {"low": 1, "high": 16},
            "model.noise": {"low": 0.01, "high": 1.0, "log": True},
            "model.stages": {"subset_of": [1, 2]},
        }
        definition = json.dumps({"space": space, "objectives": list(objectives)})
        contrasts = [(arm, arms[0]) for arm in arms[1:]]
        run = self.run(name, contrasts, kind="search", definition=definition, **fields)
        random = np.random.default_rng(0)
        for lift, arm in enumerate(arms):
            tried = []
            for number in range(count):
                settings = {
                    "experts": number + 1,
                    "noise": float(10 ** random.uniform(-2, 0)),
                    "stages": [[1], [2], [1, 2]][number % 3],
                }
                params = json.dumps({f"model.{key}": value for key, value in settings.items()})
                about = {"recipe": f"{arm}{number}", "number": number, "params": params}
                tried.append((about, settings))
                member = self.enrol(run, arm, 0, role="candidate", **about)
                dice = 0.6 + 0.01 * number
                own = {"settings": settings, "curve": [dice - 0.2, dice - 0.1, dice]}
                if number == 1:
                    self.add("studies", member | {"pruned": True, "pruned_epoch": 2})
                    self.train(run, member, state="paused", **own)
                elif number == 2:
                    self.train(run, member, state="diverged", **own | {"curve": [float("nan")]})
                else:
                    size = 1000 * (1 if number == 5 else number + 2)
                    self.train(run, member, {"val": dice}, active_parameters=size, **own)
            for (about, settings), dice in zip(tried[-2:], (0.71, 0.70), strict=True):
                for seed in (1, 2, 3):
                    member = self.enrol(run, arm, seed, role="finalist", **about)
                    test = dice + 0.1 * lift + random.normal(0, 0.002, 12)
                    scores = {"val": dice + 0.001 * seed, "test": test}
                    self.train(run, member, scores, settings=settings, curve=[0.5, 0.6, dice])
        return run


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "store")


@pytest.fixture(scope="session")
def new_lab(tmp_path_factory):
    return lambda: Lab(tmp_path_factory.mktemp("store"))


@pytest.fixture
def noisy():
    """Dice by seed and patient, around a mean."""
    random = np.random.default_rng(7)
    return lambda mean, seeds=5, groups=12, sd=0.002: random.normal(mean, sd, (seeds, groups))
