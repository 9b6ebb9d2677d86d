"""Noise and music from a folder of recordings, mixed into log-mel frames."""

import logging
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asr.corpus import lengths
from asr.corpus.feature_cache import FeatureCache
from asr.corpus.manifest import Utterance
from asr.corpus.readers.recordings import is_audio, walk
from asr.errors import AsrError, AudioError
from asr.features import POWER_FLOOR, mel_corners_hz
from asr.training.config import AugmentationConfig

logger = logging.getLogger(__name__)

# Recordings are cached in pieces, so that an example reads little more than it needs.
PIECE_SECONDS = 30
SHORTEST_PIECE_SECONDS = 0.5
# Below this mean power a piece is silence, which no gain should turn into noise.
SILENT_POWER = 1000 * POWER_FLOOR


def find_noise(config: AugmentationConfig) -> list[Utterance]:
    """The pieces of every recording below `noise_dir`."""
    if config.noise_dir is None:
        return []
    folder = Path(config.noise_dir).expanduser().resolve()
    paths = [str(folder / name) for name in walk(folder) if is_audio(name)]
    pieces = []
    for path, (seconds, error) in lengths.measure_all(paths, lengths.exactly).items():
        if error:
            logger.warning(f"{error}; left out of the noise")
        elif seconds:
            pieces += [
                Utterance(path, offset=start, duration=min(PIECE_SECONDS, seconds - start))
                for start in np.arange(0, seconds - SHORTEST_PIECE_SECONDS, PIECE_SECONDS).tolist()
            ]
    if not pieces:
        raise AsrError(
            f"{config.noise_dir}: augmentation.noise_dir must be a folder with recordings of "
            f"over {SHORTEST_PIECE_SECONDS} s that can be read"
        )
    return pieces


class Noise:
    def __init__(
        self, pieces: list[Utterance], features: FeatureCache, config: AugmentationConfig
    ) -> None:
        self.pieces, self.features, self.config = pieces, features, config

    def added_to(self, log_mel: Tensor, seed: tuple[int, ...]) -> Tensor:
        """(frames, mels) with a stretch of noise, or for some clips without."""
        if not self.pieces:
            return log_mel
        random = np.random.default_rng(seed)
        if random.random() >= self.config.noise_share:
            return log_mel
        [piece] = self.features.load([self.pieces[random.integers(len(self.pieces))]])
        if isinstance(piece, AudioError):
            return log_mel
        stretch = piece[
            (torch.arange(len(log_mel)) + int(random.integers(len(piece)))) % len(piece)
        ]
        snr_db = random.uniform(self.config.least_snr_db, self.config.most_snr_db)
        return mix(log_mel, stretch.float(), snr_db)


def mix(speech: Tensor, noise: Tensor, snr_db: float) -> Tensor:
    """Both are log-mel frames. Sounds that are independent add up by their power."""
    speech_power, noise_power = 10**speech, 10**noise
    bands = _band_shares(speech.shape[1])
    levels, noise_level = speech_power @ bands, (noise_power @ bands).mean()
    sounding = levels[levels > SILENT_POWER]  # Not the silence that fills a window
    if noise_level < SILENT_POWER or not len(sounding):
        return speech
    gain = sounding.mean() / noise_level / 10 ** (snr_db / 10)
    return (speech_power + gain * noise_power).log10()


@cache
def _band_shares(mels: int) -> Tensor:
    """A band holds the power for each hertz, so a wide one counts for more."""
    corners = mel_corners_hz(mels)
    widths = corners[2:] - corners[:-2]
    return torch.from_numpy(widths / widths.sum()).float()
