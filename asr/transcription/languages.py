"""Which language a passage is in, by its own sound and by the rest of its recording."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

# A model's opinion counts in full from this much speech. It can take "Yeah." for anything.
TELLING_SECONDS = 2.0
# The weight of a language that the recording has not had so far, beside 1 for its only one.
NEWCOMER_WEIGHT = 0.02

Scores = Mapping[str, float]  # The log probability of each language


class LanguageTally:
    """How long each language has been heard in one recording."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()

    @property
    def main(self) -> str:
        return self.seconds.most_common(1)[0][0]

    def count(self, scores: Scores, speech_seconds: float) -> None:
        shares = np.exp(list(scores.values())) * speech_seconds
        self.seconds.update(dict(zip(scores, shares.tolist(), strict=True)))

    def choose(self, scores: Scores, speech_seconds: float) -> str:
        trust, total = min(1.0, speech_seconds / TELLING_SECONDS), self.seconds.total() or 1
        priors = np.log([self.seconds[code] / total + NEWCOMER_WEIGHT for code in scores])
        return list(scores)[np.argmax(priors + trust * np.array(list(scores.values())))]
