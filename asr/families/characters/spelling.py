"""The front end of a model that reads a transcript: each word is a frame."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from asr.features import FeatureConfig, FrontEnd
from asr.text.normalize import HAN, KANA

BUCKETS = 2048
# Hyphens part words too, since they join the syllables of Tâi-lô and the morphemes of a gloss.
_WORD = re.compile(rf"[{HAN}{KANA}]|[^\s{HAN}{KANA}]{{1,24}}")


class HashedWords(FrontEnd):
    """A word is a bag of hashed character n-grams, as in fastText (Bojanowski et al., 2017).

    One that was misheard, or given the wrong tone, is therefore still much like the right one.
    """

    config = FeatureConfig(mels=BUCKETS, centering="none")
    hop_length = 5120  # Batches are measured in seconds, and a word lasts about this long.

    def read(self, text: str) -> Tensor:
        """(words, buckets). A text with no words has one empty frame."""
        words = _words(text)
        frames = torch.zeros(max(1, len(words)), BUCKETS)
        for frame, word in zip(frames.numpy(), words, strict=False):
            frame[_buckets(word)] = 1
        return frames

    def count(self, text: str) -> int:
        return max(1, len(_words(text)))

    def normalize(self, frames: Tensor, lengths: Tensor) -> Tensor:
        return frames


def _words(text: str) -> Sequence[str]:
    letters = unicodedata.normalize("NFC", text).casefold()
    return _WORD.findall("".join(" " if _is_punctuation(each) else each for each in letters))


def _is_punctuation(character: str) -> bool:
    """An apostrophe is a letter in many spellings."""
    return unicodedata.category(character)[0] == "P" and character not in "'\u2019"


@lru_cache(maxsize=1 << 16)
def _buckets(word: str) -> list[int]:
    bare = "".join(c for c in unicodedata.normalize("NFD", word) if not unicodedata.combining(c))
    marked = f"<{bare}>"
    ngrams = [word, f"={bare}", *(marked[start : start + 3] for start in range(len(bare)))]
    return [zlib.crc32(ngram.encode("utf-8", "replace")) % BUCKETS for ngram in ngrams]
