"""Attention as a grid of maps: a row for each layer, and a column for each head."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import PowerNorm
from matplotlib.image import AxesImage
from torch import Tensor

from asr.audio import Clip
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.plotting.attention_maps import Kind, attention_maps
from asr.plotting.canvas import canvas
from asr.plotting.excerpt import Excerpt
from asr.transcription.decoding import DecodingRequest, decode
from asr.transcription.options import Options, resolve_options
from asr.transcription.recognizer import Recognizer
from asr.vad.windows import Window

logger = logging.getLogger(__name__)

# Unless told which, a picture has at most this many, evenly spaced.
USUAL_COUNTS = {"layer": 6, "head": 8}
# The side of a map, when there are many and when there is one.
MAP_INCHES = 2.4, 8.0
LABELS_PER_INCH = 7.5
CELLS_PER_INCH = 110  # More than a map has pixels would blur a sharp diagonal away.
# For each kind: the title, and what the rows and the columns of a map are
CAPTIONS = {
    "encoder": ("Encoder self-attention", "from (seconds)", "to (seconds)"),
    "decoder": ("Masked decoder self-attention", "from the token", "to the token"),
    "cross": ("Cross-attention", "while writing the token", "to (seconds)"),
}


@dataclass(frozen=True)
class Selection:
    kind: Kind
    layers: Sequence[int] = ()
    heads: Sequence[int] = ()


def plot_attention(
    recognizer: Recognizer,
    clip: Clip,
    options: Mapping[str, Any],
    selection: Selection,
    output: Path,
) -> None:
    resolved = resolve_options(recognizer.model, options)
    model, kind = recognizer.writer().for_language(resolved.language), selection.kind
    if model.translator is not None and resolved.task == "translate":
        raise AsrError("a cascade's translator does not attend to speech; give --task transcribe")
    layers = _chosen("layer", selection.layers, _layer_count(model, kind))
    heads = _chosen("head", selection.heads, model.network.config.heads)
    excerpt = Excerpt.of(clip, model.window_seconds)
    with recognizer.running():
        prompt, text = ([], []) if kind == "encoder" else _tokens(model, excerpt, resolved)
        weights = attention_maps(model, excerpt.samples, prompt + text, kind, layers)
    labels = model.tokenizer.pieces(text)
    if kind == "cross":  # Each position writes the token after the one that it reads.
        weights, labels = [layer[:, len(prompt) - 1 :] for layer in weights], [*labels, "<end>"]
    else:
        labels = ["<start>", *["<prompt>"] * (len(prompt) - 1), *labels]

    side = max(MAP_INCHES[0], MAP_INCHES[1] / math.sqrt(max(len(layers), len(heads))))
    title, rows_are, columns_are = CAPTIONS[kind]
    inches = side * len(heads) + 2, side * len(layers) + 1.2
    with canvas(output, inches, [excerpt.name, *labels]) as figure:
        grid = figure.subplots(len(layers), len(heads), squeeze=False)
        for (row, column), axes in np.ndenumerate(grid):
            layer, head = layers[row], heads[column]
            image = _draw_map(axes, weights[row][head], kind, excerpt, side)
            gives_times = kind == "cross" and (layer, head) in model.alignment_heads
            axes.set_title(f"layer {layer}, head {head}" + " (word times)" * gives_times)
        for axes in grid[:, 1:].flat:
            axes.set_yticks([])
        for axes in grid[:-1].flat:
            axes.set_xticks([])
        for axes in grid[:, 0] if kind != "encoder" else ():
            _label_tokens(axes.yaxis, labels, side)
        for axes in grid[-1] if kind == "decoder" else ():
            _label_tokens(axes.xaxis, labels, side)
            axes.tick_params("x", labelrotation=90)
        figure.suptitle(f"{title}: {excerpt.name}")
        figure.supylabel(rows_are)
        figure.supxlabel(columns_are)
        label = "weight, as a share of the map's largest"
        figure.colorbar(image, ax=grid, label=label, pad=0.01, aspect=5 * inches[1])


def _layer_count(model: SpeechModel, kind: Kind) -> int:
    config = model.network.config
    if kind == "encoder" and config.encoder in ("lstm", "gru"):
        raise AsrError(f"this model's {config.encoder} encoder has no attention to show")
    if kind != "encoder" and model.network.decoder is None:
        raise AsrError("this model has no attention decoder to show; give --kind encoder")
    return config.encoder_layers if kind == "encoder" else config.decoder_layers


def _chosen(name: str, asked: Sequence[int], count: int) -> list[int]:
    if any(number >= count for number in asked):
        raise AsrError(f"there is no {name} {max(asked)}: they are numbered from 0 to {count - 1}")
    if not asked and count > USUAL_COUNTS[name]:
        logger.info(f"Showing {USUAL_COUNTS[name]} of {count} {name}s; --{name} chooses others.")
    spread = np.linspace(0, count - 1, USUAL_COUNTS[name]).round()
    return sorted({int(number) for number in asked or spread})


def _tokens(model: SpeechModel, excerpt: Excerpt, options: Options) -> tuple[list[int], list[int]]:
    """The prompt, and what the model writes after it."""
    whole = DecodingRequest(Window.of(excerpt.samples), options, "full", exact=True)
    [result] = decode(model, [whole], options)
    prompt = model.tokenizer.prompt(result.language, options.task, options.hints)
    return prompt, result.hypothesis.tokens


def _draw_map(axes: Axes, weights: Tensor, kind: Kind, excerpt: Excerpt, side: float) -> AxesImage:
    tokens, times = (0, len(weights)), (excerpt.start, excerpt.end)
    left, right = tokens if kind == "decoder" else times
    top, bottom = times if kind == "encoder" else tokens
    size = [min(length, int(side * CELLS_PER_INCH)) for length in weights.shape]
    cells = F.adaptive_max_pool2d(weights[None].float(), size)[0].cpu().numpy()
    cells /= cells.max() or 1
    if kind == "decoder":
        cells[np.triu_indices(len(cells), 1)] = np.nan
    return axes.imshow(
        cells,
        extent=(left, right, bottom, top),
        aspect="auto",
        interpolation="nearest",
        cmap=matplotlib.colormaps["viridis"].with_extremes(bad="0.88"),
        norm=PowerNorm(0.5, 0, 1),  # One strong weight would otherwise hide all the rest.
    )


def _label_tokens(axis: Axis, labels: Sequence[str], side: float) -> None:
    """A label for each token if there is room, or else one for every few."""
    step = math.ceil(len(labels) / (side * LABELS_PER_INCH))
    groups = [labels[start : start + step] for start in range(0, len(labels), step)]
    middles = [index * step + len(group) / 2 for index, group in enumerate(groups)]
    # A token with no text of its own holds the first bytes of the next one's letter.
    texts = ["".join(group).replace(" ", "␣") or "…" for group in groups]
    axis.set_ticks(middles, texts, fontsize=8)
