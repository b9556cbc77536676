"""A bundle's model card."""

from typing import Any

from angiosweep.analysis.configs import flatten
from angiosweep.analysis.document import (
    SYNTHETIC,
    Block,
    Bullets,
    Code,
    Heading,
    Table,
    Text,
    compose,
)
from angiosweep.inference.trained import Trained
from angiosweep.store.schema import DISTANCES, METRICS
from angiosweep.training.predict import OVERLAP

RESEARCH_ONLY = "For research, not for diagnosis or treatment. This is not a medical device."


def model_card(trial: dict[str, Any], trained: Trained, onnx: dict[str, Any] | None) -> str:
    """Markdown, from what `analysis.show.describe` gives. It names no image and no patient."""
    blocks: list[Block] = [Heading(f"Vessel segmentation model: {trial['model']}")]
    blocks += map(Text, filter(None, [RESEARCH_ONLY, trial["synthetic"] and SYNTHETIC]))
    blocks += [
        Code("angiosweep predict THIS_FOLDER INPUT... -o masks"),
        Heading("Scores"),
        Text(
            "One seed, at the images' own size, averaged within patients first. The validation "
            "data chose the epoch, so its score is optimistic. Expect less from another hospital."
        ),
        Table(_scores(trial["evaluations"])),
        Heading("From an image to a mask"),
        Bullets(preprocessing_steps(trained)),
    ]
    if onnx:
        blocks.append(
            Text(
                f"model.onnx is the network alone, from '{onnx['input']}' to '{onnx['output']}', "
                f"both float32 of shape {' x '.join(map(str, onnx['shape']))}. On probe images its "
                f"logits differ from torch's by at most {onnx['largest_difference']:.1e}."
            )
        )
    facts = ("trial", "dataset", "seed", "best_epoch", "parameters", "note", "git_commit")
    values = {name: trial[name] for name in facts} | flatten(trial["config"])
    rows = [{"item": name, "value": str(v)} for name, v in values.items() if v is not None]
    blocks += [Heading("Training"), Table(rows)]
    blocks.append(Text("The licences of the training data and of any pretrained weights apply."))
    return compose(blocks, "markdown") + "\n"


def preprocessing_steps(trained: Trained) -> list[str]:
    """What `predict` does around the network, for someone who runs it with other software."""
    config = trained.prediction
    if trained.window:
        low, high = trained.window
        steps = [f"Cut axial slices in LPS order. Clip to {low:g} to {high:g}, and map to -1 to 1."]
    else:
        steps = ["Take one grey channel, vessels dark. Map each frame's own range to -1 to 1."]
    if config.image_size:
        side = config.image_size
        steps.append(f"Resize to {side} x {side}, bilinear with antialiasing.")
    if config.crop:
        steps.append(
            f"Run the network on windows of {config.crop} x {config.crop} that overlap by at least "
            f"{OVERLAP:.0%}, and average their logits with Hann weights."
        )
    else:
        steps.append("Run the network.")
    return [*steps, "Resize the logits to the image's size, bilinear. Above 0 is vessel."]


def _scores(evaluations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    latest = {each["split"]: each for each in evaluations}
    return [
        {"set": split, "images": each["images"], "patients": each["groups"]}
        | {metric: _score(each, metric) for metric in METRICS}
        for split, each in latest.items()
    ]


def _score(evaluation: dict[str, Any], metric: str) -> str | None:
    if (value := evaluation[metric]) is None:
        return None
    return f"{value:.1f} {evaluation['unit']}" if metric in DISTANCES else f"{value:.4f}"
