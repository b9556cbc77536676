"""Mistakes that only a built model shows, found before any training."""

from collections.abc import Mapping
from itertools import islice

from angiosweep.errors import UserError
from angiosweep.study.config import parts_of
from angiosweep.study.definition import Resources
from angiosweep.study.matching import skeleton
from angiosweep.study.plugins import plugin_of
from angiosweep.training.config import TrialConfig
from angiosweep.training.features import limit_bytes
from angiosweep.training.step import split_refusal

MOST_CHECKS = 32  # arms; a later one that has such a mistake fails in its own trials


def check_models(configs: Mapping[str, TrialConfig], resources: Resources) -> None:
    """A plug-in that cannot be built fails in its own trials, so that the other arms finish."""
    limit_bytes()
    device = "cuda" if resources.gpus_per_worker else "cpu"
    execution = resources.execution(device)
    splits = resources.workers > 1 or resources.micro_batch
    backbones = set()
    for arm, config in islice(configs.items(), MOST_CHECKS):
        backbone = getattr(config.model, "backbone", None), getattr(config.model, "depth", None)
        if not splits and (backbone[0] is None or backbone in backbones):
            continue
        backbones.add(backbone)
        try:
            model = skeleton(config)
        except Exception as error:
            if any(map(plugin_of, parts_of(config).values())):
                continue
            raise UserError(f"the arm {arm} cannot be built: {error}") from None
        if reason := split_refusal(model, config.train, execution, resources.workers):
            raise UserError(f"the arm {arm}: {reason}")
