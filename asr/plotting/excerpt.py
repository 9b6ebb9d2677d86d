"""The part of a recording that a picture shows."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from asr.audio import SAMPLE_RATE, SLACK_SECONDS, Clip, Samples, stream_audio
from asr.errors import AsrError

logger = logging.getLogger(__name__)

USUAL_SECONDS = 30
SHORTEST_SECONDS = 0.1


@dataclass(frozen=True)
class Excerpt:
    name: str
    start: float
    samples: Samples

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / SAMPLE_RATE

    @classmethod
    def of(cls, clip: Clip, most_seconds: float) -> "Excerpt":
        if (clip.duration or 0) > most_seconds:
            raise AsrError(f"--duration can be at most {most_seconds:g} s for this picture")
        seconds = clip.duration or min(USUAL_SECONDS, most_seconds)
        blocks, count = [np.zeros(0, np.float32)], 0
        for block in stream_audio(replace(clip, duration=None)):
            blocks.append(block)
            count += len(block)
            if count > (seconds + SLACK_SECONDS) * SAMPLE_RATE:
                if clip.duration is None:
                    logger.info(f"Showing {seconds:g} s; --offset and --duration choose the part.")
                break
        samples = np.concatenate(blocks)[: int(seconds * SAMPLE_RATE)]
        if len(samples) < SHORTEST_SECONDS * SAMPLE_RATE:
            raise AsrError(
                f"{clip.path}: under {SHORTEST_SECONDS} s of sound is too little to show"
            )
        return cls(clip.path.name, clip.offset, samples)
