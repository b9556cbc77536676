"""The store's tables. A row is written once and never changed; its key tells copies apart."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

METRICS = ("dice", "iou", "precision", "recall", "cldice", "nsd", "hd", "hd95", "assd")
DISTANCES = ("hd", "hd95", "assd")  # lower is better

_TIME = pl.Datetime("us", "UTC")


@dataclass(frozen=True)
class Table:
    key: tuple[str, ...]
    types: dict[str, Any]
    shelved: bool = False
    """Kept in one folder per study, so that reading one study does not read them all."""

    @cached_property
    def columns(self) -> pl.Schema:
        return pl.Schema(self.types)


# In the order in which they are written: a row that makes others count comes after them.
TABLES = {
    # One row for each time a study was run.
    "runs": Table(
        ("run",),
        {
            "run": pl.String,
            "study": pl.String,
            "kind": pl.String,  # ablation or search
            "preset": pl.String,
            "definition": pl.String,  # JSON: the study after its preset and overrides
            "contrasts": pl.List(pl.Struct({"arm": pl.String, "reference": pl.String})),
            "margin": pl.Float64,
            "dataset": pl.String,  # the data folder's name
            "synthetic": pl.Boolean,
            "cohort": pl.String,  # digest of the training and validation data of every fold
            "scoring": pl.String,  # digest of the scoring code and its settings
            "sets": pl.List(
                pl.Struct(
                    {
                        "fold": pl.Int32,
                        "split": pl.String,  # train, val, test, or an external set's name
                        "data": pl.String,  # digest of its images, masks and groups
                        "pack": pl.String,  # the packed data set that holds it
                        "path": pl.String,  # where that was read from; null for phantoms
                        "images": pl.Int64,
                        "groups": pl.Int64,
                    }
                )
            ),
            "plugins": pl.List(pl.Struct({"file": pl.String, "source": pl.Binary})),
            "git_commit": pl.String,
            "versions": pl.String,  # JSON: package to version
            "created": _TIME,
        },
    ),
    # Which trials a run used, under which arm.
    "studies": Table(
        ("run", "arm", "role", "trial", "pruned"),
        {
            "study": pl.String,
            "run": pl.String,
            "arm": pl.String,
            "role": pl.String,  # arm; in a search: candidate, prior (a warm start), finalist
            "trial": pl.String,
            "recipe": pl.String,  # the trial's identity without its seed and data
            "seed": pl.Int64,
            "fold": pl.Int32,  # 0 without cross-validation
            "number": pl.Int64,  # a candidate's place in its search; a finalist's candidate
            "params": pl.String,  # JSON: what the search or the grid set, by dotted key
            "pruned": pl.Boolean,
            "pruned_epoch": pl.Int32,
            "accepted_for": pl.String,  # the trial that the user let this older one stand for
            "created": _TIME,
        },
    ),
    "epochs": Table(
        ("trial", "attempt", "epoch"),
        {
            "trial": pl.String,
            "attempt": pl.String,
            "epoch": pl.Int32,  # from 1
            "loss": pl.Float64,
            "dice": pl.Float64,  # validation, averaged within groups first
            "lr": pl.Float64,
            "seconds": pl.Float64,
        },
        shelved=True,
    ),
    # How the best epoch's routers spread the validation images.
    "routing": Table(
        ("trial", "attempt", "layer", "expert"),
        {
            "trial": pl.String,
            "attempt": pl.String,
            "layer": pl.Int32,  # the block that the adapter belongs to, from 1
            "expert": pl.Int32,  # from 0
            "share": pl.Float64,  # of images (or tokens) that chose it: a layer sums to top_k
            "weight": pl.Float64,  # its mean routing weight, 0 where it was not chosen
        },
        shelved=True,
    ),
    "cases": Table(
        ("evaluation", "attempt", "case"),
        {
            "evaluation": pl.String,
            "trial": pl.String,
            "attempt": pl.String,
            "split": pl.String,
            "case": pl.String,
            "group": pl.String,
            "tp": pl.Int64,
            "fp": pl.Int64,
            "fn": pl.Int64,
            **dict.fromkeys(METRICS, pl.Float64),  # null where the truth is empty
            "unit": pl.String,  # px or mm
        },
        shelved=True,
    ),
    # Written after its cases, which count only once it is there.
    "evaluations": Table(
        ("evaluation", "attempt"),
        {
            "evaluation": pl.String,
            "trial": pl.String,
            "attempt": pl.String,
            "split": pl.String,
            "data": pl.String,
            "scoring": pl.String,
            "shelf": pl.String,  # the folder of its cases
            "images": pl.Int64,
            "groups": pl.Int64,
            "empty": pl.Int64,  # images with no vessel, left out of the means
            "misses": pl.Int64,  # images with a vessel and an empty prediction
            "empty_fp": pl.Float64,  # mean false-positive pixels in the empty images
            **dict.fromkeys(METRICS, pl.Float64),  # averaged within groups first
            **{f"image_{metric}": pl.Float64 for metric in METRICS},  # plain means
            "unit": pl.String,
            "created": _TIME,
        },
    ),
    # A row when an attempt starts and one when it ends. `complete` is the completion marker.
    "trials": Table(
        ("trial", "attempt", "state"),
        {
            "trial": pl.String,
            "attempt": pl.String,
            "state": pl.String,  # started, paused, complete, diverged or failed
            "recipe": pl.String,
            "seed": pl.Int64,
            "data": pl.String,  # digest of the training and validation data
            "model": pl.String,  # `predictions` for an outside method's masks
            "config": pl.String,  # JSON: {model, train}, null where without effect
            "code": pl.String,  # JSON: source file, library or weights to digest or version
            "note": pl.String,  # what a reader of its score must know
            "run": pl.String,
            "shelf": pl.String,  # the folder of its epochs and routing
            "epochs": pl.Int32,  # finished
            "best_epoch": pl.Int32,
            "best_dice": pl.Float64,
            "experts_used": pl.Float64,  # effective number, averaged over layers
            "parameters": pl.Int64,
            "trainable_parameters": pl.Int64,
            "active_parameters": pl.Int64,
            "flops": pl.Int64,  # one forward pass of one training-size image
            "peak_memory": pl.Int64,  # bytes, on one worker
            "seconds": pl.Float64,
            "device_hours": pl.Float64,
            "device": pl.String,
            "workers": pl.Int32,
            "nodes": pl.Int32,
            "cause": pl.String,  # of a failure: bug, out_of_memory or machine
            "error": pl.String,
            "created": _TIME,
        },
    ),
}
