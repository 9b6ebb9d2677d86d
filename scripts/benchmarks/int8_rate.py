"""How fast this processor multiplies int8 matrices, and how much of that work Parakeet needs."""

import timeit
from functools import partial

import torch

WIDTH, FEED_FORWARD, LAYERS, FRAMES_PER_SECOND = 1024, 4096, 24, 12.5
# A block has two feed-forward modules, four attention projections and pointwise convolutions of
# twice and once the width. Attention itself, subsampling and the transducer are not counted.
PARAKEET_MULTIPLY_ADDS_PER_SECOND = (
    FRAMES_PER_SECOND * LAYERS * (4 * WIDTH * FEED_FORWARD + 7 * WIDTH**2)
)
ROWS = 2048


def multiply_adds_per_second(threads: int) -> float:
    """The best of many timings of one large product in oneDNN."""
    torch.set_num_threads(threads)
    rows = torch.randint(256, (ROWS, WIDTH), dtype=torch.uint8)
    weight = torch.randint(-63, 64, (FEED_FORWARD, WIDTH), dtype=torch.int8)
    scales, zero_points = torch.ones(FEED_FORWARD), torch.zeros(FEED_FORWARD, dtype=torch.long)
    product = partial(
        torch.ops.onednn.qlinear_pointwise,
        *(rows, 1.0, 0, torch.ops.onednn.qlinear_prepack(weight, None), scales, zero_points),
        *(None, 1.0, 0, torch.uint8, "none", [], ""),  # The output that is quickest to write
    )
    return ROWS * WIDTH * FEED_FORWARD / min(timeit.repeat(product, number=1, repeat=50))
