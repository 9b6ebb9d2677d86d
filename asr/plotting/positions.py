"""What the encoder and the decoder add to each place in a sequence."""

from pathlib import Path

import torch
import torch.nn.functional as F

from asr.checkpoint import SpeechModel
from asr.plotting.canvas import canvas

# Sinusoids never run out, so this many stand for them.
SINUSOID_ROWS = 300


def plot_positions(model: SpeechModel, output: Path) -> None:
    network = model.network
    stacks = {"Encoder": network.encoder.positions, "Decoder": network.decoder.positions}
    with canvas(output, (13, 8.5)) as figure:
        figure.suptitle("Positional encoding")
        grid = figure.subplots(2, 2, width_ratios=[3, 2])
        for (name, positions), (values, likeness) in zip(stacks.items(), grid, strict=True):
            is_stored = positions.table is not None
            rows = SINUSOID_ROWS if positions.table is None else len(positions.table)
            blank = network.decoder.norm.weight.new_zeros(1, rows, network.config.width)
            table = positions(blank)[0].float().cpu()
            # A few outliers of a learned table would otherwise wash out the rest.
            reach = float(torch.quantile(table.abs(), 0.99))
            image = values.imshow(table.T, aspect="auto", cmap="RdBu_r", vmin=-reach, vmax=reach)
            title = f"{name}: {'a stored table' if is_stored else 'sinusoids'}"
            values.set(title=title, xlabel="position", ylabel="dimension")
            figure.colorbar(image, ax=values, pad=0.01)

            directions = F.normalize(table, dim=1)
            image = likeness.imshow(directions @ directions.T, aspect="auto", cmap="viridis")
            likeness.set(title=f"{name}: cosine similarity", xlabel="position", ylabel="position")
            figure.colorbar(image, ax=likeness, pad=0.01)
