"""When each token is spoken, by whichever head wrote it; and from that, words and segments."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr.backends.attention import attention_weights
from asr.families.base import SpeechModel
from asr.model.state import DecoderState
from asr.search.alignment import align_ctc, best_path
from asr.search.beam import Hypothesis
from asr.text.words import has_letters, split_words
from asr.transcription.transcript import Segment, Word
from asr.vad.frames import FRAME_SECONDS
from asr.vad.windows import Window

# A CTC head marks an instant in each letter. The letter's sound reaches at most this far from it.
CTC_REACH_SECONDS = 0.25

# No token has a pause this long in it, or lasts much longer than this.
PAUSE_SECONDS = 0.2
LONGEST_TOKEN_SECONDS = 2.0
# A faint sound may lie this far outside what the detector takes for speech.
STRAY_SECONDS = 0.1
# A pause this long ends a segment, and so does the end of a sentence.
SEGMENT_PAUSE_SECONDS = 0.6
LEAST_PROBABILITY = 1e-10

SENTENCE_END = re.compile(r"[.?!。？！।؟…][\"'”’»」』)]*$")
_ABBREVIATION = re.compile(
    r"\W*(Mr|Mrs|Ms|Dr|Prof|St|Mme|Sr|Sra|Jr|Nr|vs|[A-HJ-Z]|\w(\.\w)+|\d{1,2})\."
)


@dataclass(frozen=True, eq=False)
class Timing:
    """For each token, seconds into its window."""

    starts: NDArray[np.float64]
    peaks: NDArray[np.float64]  # Where it is heard best. Its start and end may take in a pause.
    ends: NDArray[np.float64]
    probabilities: NDArray[np.float64]

    @property
    def mean_probability(self) -> float:
        return float(self.probabilities.sum()) / max(1, len(self.probabilities))


NO_TIMING = Timing(*np.zeros((4, 0)))


class Trace(NamedTuple):
    """What a decoder did as it went through a text."""

    queries: Tensor  # (layers, tokens, width), with one more for the end if the text reached it
    probabilities: Sequence[float]


def time_by_ctc(
    texts: Sequence[list[int]], logits: Tensor, lengths: Tensor, frame_seconds: float, blank: int
) -> list[Timing]:
    log_probs = logits.float().log_softmax(2).cpu()
    tokens = pad_sequence([torch.tensor([*text, blank]) for text in texts], True, blank)
    spans = align_ctc(
        log_probs, tokens, torch.tensor([len(text) for text in texts]), lengths, blank
    )
    firsts = spans[:, :, 0].clamp(max=log_probs.shape[1] - 1)
    probabilities = log_probs[torch.arange(len(texts))[:, None], firsts, tokens].exp().numpy()
    timings = []
    for row, text in enumerate(texts):
        starts, ends = spans[row, : len(text)].numpy().T * frame_seconds
        between = (ends[:-1] + starts[1:]) / 2
        timings.append(
            Timing(
                starts=np.maximum(starts - CTC_REACH_SECONDS, np.r_[0, between]),
                peaks=(starts + ends) / 2,
                ends=np.minimum(ends + CTC_REACH_SECONDS, np.r_[between, np.inf]),
                probabilities=probabilities[row, : len(text)],
            )
        )
    return timings


def time_by_transducer(hypothesis: Hypothesis, frame_seconds: float) -> Timing:
    starts, ends = np.reshape(hypothesis.spans, (-1, 2)).T * frame_seconds
    ends = np.minimum(ends, np.maximum(np.r_[starts[1:], np.inf], starts))
    return Timing(starts, (starts + ends) / 2, ends, np.array(hypothesis.probabilities))


def time_by_attention(
    model: SpeechModel,
    traces: Sequence[Trace],
    state: DecoderState,
    lengths: Tensor,
) -> list[Timing]:
    counts = torch.tensor([trace.queries.shape[1] for trace in traces])
    scores = torch.zeros(len(traces), int(counts.max()), int(lengths.max()), device=model.device)
    heads, attention = _alignment_heads(model), []
    for row, (trace, length) in enumerate(zip(traces, lengths.tolist(), strict=True)):
        queries = trace.queries.unflatten(2, (model.network.config.heads, -1))
        query = torch.stack([queries[layer, :, head] for layer, head in heads])
        keys = (
            state.memory[layer].head_keys(state.order.index(row), head) for layer, head in heads
        )
        key = torch.stack([each[:length].T for each in keys]).mT
        weights = attention_weights(query.float(), key.float())
        attention.append(weights.mean(0))
        scores[row, : query.shape[1], :length] = _standing_out(weights)
    scores = scores.cpu()
    edges = best_path(scores, torch.zeros(scores.shape[:2], dtype=torch.long), counts, lengths)
    timings = []
    for trace, weights, frames in zip(traces, attention, edges.numpy(), strict=True):
        count = len(trace.probabilities)
        starts, ends = frames[:count], frames[1 : count + 1]
        peaks = [
            start + row[start:end].argmax() if end > start else start
            for row, start, end in zip(weights.cpu().numpy(), starts, ends, strict=False)
        ]
        times = np.array([starts, peaks, ends]) * model.frame_seconds
        timings.append(Timing(times[0], times[1], times[2], np.array(trace.probabilities)))
    return timings


def _alignment_heads(model: SpeechModel) -> Sequence[tuple[int, int]]:
    config = model.network.config
    upper_half = range(config.decoder_layers // 2, config.decoder_layers)
    return model.alignment_heads or [
        (layer, head) for layer in upper_half for head in range(config.heads)
    ]


def _standing_out(weights: Tensor) -> Tensor:
    """From (heads, tokens, frames) to how far each token stands out from the rest at each frame."""
    centered = weights.sub_(weights.mean(1, keepdim=True))
    spread = centered.square().mean(1, keepdim=True).add_(1e-20).rsqrt_()
    return centered.mul_(spread).mean(0)


def timed_words(pieces: Sequence[str], timing: Timing, window: Window) -> list[Word]:
    """Words from the text of each token, with times in seconds into the window."""
    text = "".join(pieces)
    # A token may hold several words, which share its time, or only the first bytes of a letter.
    tokens = [index for index, piece in enumerate(pieces) for _ in piece]
    firsts = {token: previous + 1 for previous, token in pairwise([-1, *dict.fromkeys(tokens)])}
    offsets = [0, *accumulate(map(len, pieces))]

    def edge(character: int, token: int) -> float:
        start, end = timing.starts[firsts[token]], timing.ends[token]
        return start + (end - start) * (character - offsets[token]) / len(pieces[token])

    speech = (window.speech_runs(PAUSE_SECONDS) * FRAME_SECONDS).tolist()
    words, position, reached = [], 0, 0.0
    for word in split_words(text):
        indices = range(position, position + len(word))
        position += len(word)
        spoken = [index for index in indices if text[index].isalnum()] or indices
        first, last = tokens[spoken[0]], tokens[spoken[-1]]
        start, end = edge(spoken[0], first), edge(spoken[-1] + 1, last)
        if text[offsets[first] : spoken[0]].isspace():
            start = timing.starts[firsts[first]]
        start, end = _on_speech(start, timing.peaks[first : last + 1].tolist(), end, speech)
        start = max(reached, start)
        end = reached = max(start, end)
        probability = timing.probabilities[firsts[first] : last + 1].mean()
        words.append(Word(word, float(start), float(end), float(probability)))
    return words


def _on_speech(
    start: float, peaks: list[float], end: float, speech: list[list[float]]
) -> tuple[float, float]:
    """A word's start and end, without the pauses that its first and last tokens took in."""

    def nearest(time: float) -> list[float]:
        return min(speech, key=lambda run: max(run[0] - time, time - run[1]))

    peaks = [min(max(peak, start), end) for peak in peaks]
    # One token alone does not carry a word across a pause.
    inner = peaks[1:-1] or peaks[:1]
    earliest, latest = nearest(inner[0])[0], nearest(inner[-1])[1]
    if (stray := max(earliest - peaks[-1], peaks[0] - latest) - STRAY_SECONDS) > 0:
        # A word in a pause goes to the nearest speech.
        shift = stray if peaks[-1] < earliest else -stray
        start, peaks, end = start + shift, [peak + shift for peak in peaks], end + shift
    start = max(start, earliest - STRAY_SECONDS, peaks[0] - LONGEST_TOKEN_SECONDS)
    return start, min(end, latest + STRAY_SECONDS, peaks[-1] + LONGEST_TOKEN_SECONDS)


def sentences(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Punctuation alone is not one."""
    return (
        stretch for stretch in _stretches(words) if any(has_letters(word.word) for word in stretch)
    )


def _stretches(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    start = 0
    for index, (word, following) in enumerate(pairwise(words), start=1):
        can_part = following.word[0].isspace() or not following.word[0].isascii()
        if following.start - word.end >= SEGMENT_PAUSE_SECONDS or (
            can_part and SENTENCE_END.search(word.word) and not _ABBREVIATION.fullmatch(word.word)
        ):
            yield words[start:index]
            start = index
    yield words[start:]


def segment_of(words: Sequence[Word], language: str | None) -> Segment:
    text = "".join(word.word for word in words).strip()
    logs = [math.log(max(word.probability, LEAST_PROBABILITY)) for word in words]
    confidence = math.exp(fmean(logs))
    return Segment(
        words[0].start, words[-1].end, text, language, tuple(words), confidence=confidence
    )
