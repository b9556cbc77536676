"""A network as an ONNX file: writing it, checking it against torch, and running it."""

import io
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from angiosweep.errors import UserError
from angiosweep.study.plugins import explain
from angiosweep.training.predict import Network

INPUT, OUTPUT = "images", "logits"
PIXELS_AT_ONCE = 1024 * 1024  # over all threads, which bounds the memory for features
TOLERANCE = 1e-3  # on the mean difference of the logits, relative to their size


def write_onnx(model: nn.Module, size: int, path: Path) -> dict[str, Any]:
    """Export a model in evaluation mode for `[B, 1, size, size]`, and describe the file.

    B is free unless the model's code fixes it, and then it is 1.
    """
    images = _probes(size)
    try:
        with _quiet(), _plain_attention(model):
            program = _with_free_batch(model, images[:2]) or _export(model, images[:1], None)
            _forget_source(program.model)
            program.save(path)
    except OSError:
        raise
    except Exception as error:
        raise _refusal(explain(error.__cause__ or error, [])) from None
    with torch.no_grad():
        expected = torch.cat([model(image) for image in images.split(1)])
    difference = (onnx_network(path, size)(images) - expected).abs()
    if not difference.mean() <= TOLERANCE * (1 + expected.abs().mean()):
        raise _refusal(f"its logits differ from torch's by up to {difference.max():.2g}")
    batch = program.model.graph.inputs[0].shape[0]
    return {
        "input": INPUT,
        "output": OUTPUT,
        "shape": [batch if isinstance(batch, int) else "batch", 1, size, size],
        "largest_difference": float(difference.max()),
    }


def onnx_network(path: Path, size: int) -> Network:
    """The file run on as many CPU cores as torch would use, shared among calling threads."""
    import onnxruntime

    threads = torch.get_num_threads()
    at_once = min(threads, max(1, PIXELS_AT_ONCE // size**2))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads // at_once
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception:
        raise UserError(
            f"{path} is missing, damaged, or too new for this onnxruntime. Copy it again, "
            "or use --engine torch."
        ) from None
    turns = threading.Semaphore(at_once)

    def network(images: Tensor) -> Tensor:
        with turns:  # image by image: the features of one stay in the cache
            logits = [session.run([OUTPUT], {INPUT: one.numpy()})[0] for one in images.split(1)]
        return torch.from_numpy(np.concatenate(logits))

    return network


def _with_free_batch(model: nn.Module, images: Tensor) -> Any:
    with suppress(torch.onnx.OnnxExporterError):
        program = _export(model, images, ({0: torch.export.Dim("batch")},))
        if not isinstance(program.model.graph.inputs[0].shape[0], int):
            return program
    return None


def _export(model: nn.Module, images: Tensor, free: Any) -> Any:
    return torch.onnx.export(
        model,
        (images,),
        input_names=[INPUT],
        output_names=[OUTPUT],
        dynamic_shapes=free,
        dynamo=True,
        verbose=False,
    )


def _forget_source(model: Any) -> None:
    """The exporter notes each node's stack trace, with the paths of the machine it ran on."""
    for graph in (model.graph, *model.functions.values()):
        graph.metadata_props.clear()
        for node in graph.all_nodes():
            node.metadata_props.clear()


def _probes(size: int) -> Tensor:
    """Smooth images, unlike in brightness so that a router sends them different ways."""
    coarse = torch.rand(3, 1, 16, 16, generator=torch.Generator().manual_seed(0)) - 0.5
    brightness = torch.tensor([-0.5, 0.5, 0]).view(3, 1, 1, 1)
    return F.interpolate(coarse, (size, size), mode="bilinear") + brightness


def _refusal(reason: str) -> UserError:
    return UserError(
        f"this model cannot be exported to ONNX ({reason}). Add --no-onnx for a bundle without it."
    )


@contextmanager
def _plain_attention(model: nn.Module) -> Iterator[None]:
    """timm's attention written out. The exporter cannot translate SAM's fused call."""
    fused: list[Any] = [part for part in model.modules() if getattr(part, "fused_attn", False)]
    for part in fused:
        part.fused_attn = False
    try:
        yield
    finally:
        for part in fused:
            part.fused_attn = True


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns, logs and prints about its own internals."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
