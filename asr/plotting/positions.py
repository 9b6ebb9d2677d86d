"""What the encoder and the decoder add to each place in a sequence."""

from pathlib import Path

import torch
import torch.nn.functional as F

from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.model.positions import Positions
from asr.plotting.canvas import canvas

# Sinusoids never run out, so this many stand for them.
SINUSOID_ROWS = 300


def plot_positions(model: SpeechModel, output: Path) -> None:
    network = model.network
    stacks = {
        name.capitalize(): part
        for name, stack in network.named_children()
        for part in stack.children()
        if isinstance(part, Positions)
    }
    if not stacks:
        raise AsrError("this model has relative positions, so there is no encoding to show")
    with canvas(output, (13, 4.25 * len(stacks))) as figure:
        figure.suptitle("Positional encoding")
        grid = figure.subplots(len(stacks), 2, width_ratios=[3, 2], squeeze=False)
        for (name, positions), (values, likeness) in zip(stacks.items(), grid, strict=True):
            is_stored = positions.table is not None
            rows = SINUSOID_ROWS if positions.table is None else len(positions.table)
            blank = network.encoder.like.new_zeros(1, rows, network.config.width)
            table = positions(blank)[0].float().cpu()
            # A few outliers of a learned table would otherwise wash out the rest.
            reach = float(torch.quantile(table.abs(), 0.99))
            image = values.imshow(
                table.T.numpy(), aspect="auto", cmap="RdBu_r", vmin=-reach, vmax=reach
            )
            title = f"{name}: {'a stored table' if is_stored else 'sinusoids'}"
            values.set(title=title, xlabel="position", ylabel="dimension")
            figure.colorbar(image, ax=values, pad=0.01)

            directions = F.normalize(table, dim=1)
            image = likeness.imshow(
                (directions @ directions.T).numpy(), aspect="auto", cmap="viridis"
            )
            likeness.set(title=f"{name}: cosine similarity", xlabel="position", ylabel="position")
            figure.colorbar(image, ax=likeness, pad=0.01)
