"""Sharper times, from an HMM of letters that is trained on the very speech to be aligned.

A recognizer knows about where a word is, but nothing has taught it where a word begins. Starting
from its alignment, Gaussians for the letters are estimated and the speech is aligned again, in
turn. The first rounds use MFCCs alone, which cannot inherit the recognizer's lead or lag. The last
add its encoder's output, which tells sounds apart in any voice and room.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from asr.alignment import trellis
from asr.alignment.text import Integers, Seconds, folded
from asr.alignment.trellis import BLOCK_FRAMES, Chain, Floats
from asr.features import FRAMES_PER_SECOND, FeatureConfig, LogMel
from asr.text.normalize import HAN, KANA
from asr.vad.frames import FRAME_SECONDS
from asr.vad.windows import Window

MELS, CEPSTRA, DYNAMIC_RANGE = 40, 13, 6.0
MFCC_ROUNDS, ENCODER_ROUNDS = 3, 2
# The encoder's principal components: one for so many frames of speech, up to the most.
FRAMES_PER_COMPONENT, MOST_COMPONENTS, PCA_FRAMES = 150, 64, 10_000
# With this much speech, in this many utterances, each is aligned by what the others teach.
# Its own frames would only confirm where it was before.
ENOUGH_SECONDS, ENOUGH_UTTERANCES = 20, 3
BATCH_FRAMES = 16_000

LETTER_STATES = 3
# A state's mean counts so many frames of the next more general one's, and its duration so many
# visits. The covariance counts so many frames of its diagonal.
PRIOR_FRAMES, PRIOR_VISITS, DIAGONAL_FRAMES = 20, 5, 100
# The weights in a frame's score: of the Gaussian, of the voice detector, and of each second that
# the frame lies outside the word as the recognizer timed it
ACOUSTIC_SCALE, DETECTOR_SCALE, DISTANCE_COST = 0.08, 0.3, 0.25
# Between two words there may be a pause, and then a filler: speech that the text lacks.
PAUSE, FILLER, GAP_STATES = 0, 1, 2
GAP_STAY, FILLER_COST = 0.97, 0.4
LETTER_SKIP, PAUSE_SKIP, FILLER_SKIP = 0.01, 0.98, 1 - 1e-4
# Before a pause, a word dies away for so many frames, if they stand 8 dB above the quietest.
DECAY_FRAMES, DECAY_LEVEL = 12, 0.8

_SYLLABLES = {re.compile(f"[{HAN}]"): 2 * LETTER_STATES, re.compile(f"[{KANA}]"): LETTER_STATES + 1}


@dataclass(frozen=True)
class Utterance:
    """Times are seconds into the window."""

    window: Window
    words: list[list[str]]  # The letters of each
    times: Seconds  # (words, 2), by the recognizer
    is_timed: NDArray[np.bool_]  # For each word, whether its times are more than a guess
    encoded: Tensor | None  # (frames, width), at any frame rate


@dataclass(frozen=True)
class Realignment:
    times: Seconds  # (letters, 2)
    # How much likelier a frame of speech is under the text than under its letters in reverse.
    # It is 0 where there was too little speech to learn that from.
    gain: float


def realign(utterances: Sequence[Utterance], *, with_gains: bool) -> list[Realignment]:
    if not utterances:
        return []
    classes: dict[tuple[str, int], int] = {("", -1): PAUSE, ("", -2): FILLER}
    graphs = [_Graph(utterance, classes) for utterance in utterances]
    frames = sum(int(graph.speech.sum()) for graph in graphs)
    is_enough = frames >= ENOUGH_SECONDS * FRAMES_PER_SECOND and len(graphs) >= ENOUGH_UTTERANCES
    for number in range(MFCC_ROUNDS + ENCODER_ROUNDS * is_enough):
        if number == MFCC_ROUNDS:
            _add_components(graphs, min(MOST_COMPONENTS, int(frames / FRAMES_PER_COMPONENT)))
        model = _Gaussians(graphs, len(classes), leaves_out=is_enough)
        paths, likelihoods = model.align(graphs, backwards=False)
        for graph, path in zip(graphs, paths, strict=True):
            graph.path = graph.labels = path
    gains = [0.0] * len(graphs)
    if with_gains and is_enough:
        spoken = np.array([graph.speech.sum() for graph in graphs]).clip(1)
        gains = ((likelihoods - model.align(graphs, backwards=True)[1]) / spoken).tolist()
    return [Realignment(g.letter_times(), gain) for g, gain in zip(graphs, gains, strict=True)]


class _Graph:
    """An utterance's frames, its chain of states, and the state that each frame is now given to."""

    def __init__(self, utterance: Utterance, classes: dict[tuple[str, int], int]) -> None:
        self.utterance = utterance
        window = utterance.window
        log_mel = _front_end().extract([window.levelled()])[0][0]
        self.loudness = (10**log_mel).sum(1).log10().numpy()
        self.seconds = np.arange(len(log_mel)) / FRAMES_PER_SECOND
        detected = (np.arange(len(window)) + 0.5) * FRAME_SECONDS
        self.speech = np.interp(self.seconds, detected, window.speech)
        self.features = _mfccs(log_mel, torch.from_numpy(self.speech).float())

        gap = [(PAUSE, PAUSE), (FILLER, FILLER)]
        states, letters, edges = [gap[0], *gap], [], [0.0] * (1 + GAP_STATES)
        for word, (start, end) in zip(utterance.words, utterance.times, strict=True):
            first = len(states)
            for letter in word:
                own = [
                    (
                        classes.setdefault(general, len(classes)),
                        classes.setdefault(key, len(classes)),
                    )
                    for general, key in _states_of(letter)
                ]
                letters.append((len(states), len(states) + len(own)))
                states += own
            edges += [*np.linspace(start, end, len(states) - first + 1), end]
            states += gap
        self.general, self.classes = np.array([*states, gap[0]]).T
        self.letters = np.array(letters)  # The first state of each, and the one after its last
        self.is_gap = self.classes < GAP_STATES
        # For each state, the time outside which the recognizer would not have it
        owners = (np.cumsum(self.classes == FILLER) - 1).clip(0, len(utterance.words) - 1)
        is_bound = utterance.is_timed[owners] & ~self.is_gap
        self.spans = np.where(is_bound[:, None], utterance.times[owners], [0, window.seconds])
        self.path = np.searchsorted(edges, self.seconds, "right") - 1
        # At first, the detector says which frames are a pause, since a recognizer's words spill.
        spoken = np.where(self.is_gap[self.path], GAP_STATES, self.path)
        self.labels = np.where(self.speech < 0.5, 0, spoken)  # The state that learns from a frame

    def letter_times(self) -> Seconds:
        edges = np.searchsorted(self.path, self.letters)
        for index, (end, following) in enumerate(
            zip(edges[:, 1], [*edges[1:, 0], 2 * len(self.path) - edges[-1, 1]], strict=True)
        ):
            if len(pause := self.loudness[end:following]):
                room = min(DECAY_FRAMES, (following - end) // 2)
                edges[index, 1] += np.cumprod(pause[:room] > pause.min() + DECAY_LEVEL).sum()
        # A frame's window opens one hop before its middle.
        return (edges - ((edges > 0) & (edges < len(self.path)))) / FRAMES_PER_SECOND


class _Gaussians:
    """A mean for each class of state, and one covariance for all, by the present alignment."""

    def __init__(self, graphs: Sequence[_Graph], class_count: int, *, leaves_out: bool) -> None:
        self.class_count, self.leaves_out = class_count, leaves_out
        self.sums = torch.zeros(class_count, 1 + graphs[0].features.shape[1])
        for graph in graphs:
            self.sums += self._sums(graph)
        features = torch.cat([graph.features for graph in graphs])
        labels = np.concatenate([graph.classes[graph.labels] for graph in graphs])
        is_letter = torch.from_numpy(labels >= GAP_STATES)
        self.speech_mean = features[is_letter].sum(0) / (is_letter.sum() + 1)

        means = self.sums[:, 1:] / (self.sums[:, :1] + PRIOR_VISITS)
        residuals = features - means[labels]
        diagonal = torch.diag(features.square().mean(0) + 1e-4)
        covariance = (residuals.T @ residuals + DIAGONAL_FRAMES * diagonal) / len(features)
        self.precision = torch.linalg.inv(covariance.double()).float()

        chained = np.concatenate([graph.classes for graph in graphs])
        usual = float(is_letter.sum()) / (chained >= GAP_STATES).sum()
        visits = np.bincount(chained, minlength=class_count) + PRIOR_VISITS
        durations = (self.sums[:, 0].numpy() + PRIOR_VISITS * usual) / visits
        self.stay = 1 - 1 / durations.clip(1.3)
        self.stay[:GAP_STATES] = GAP_STAY

    def align(self, graphs: Sequence[_Graph], *, backwards: bool) -> tuple[list[Integers], Floats]:
        """Each graph's path and log-likelihood. `backwards` takes the letters in reverse order."""
        paths, likelihoods = [np.zeros(0, int)] * len(graphs), np.zeros(len(graphs))
        for batch in _batches([len(graph.path) for graph in graphs]):
            found, likelihoods[batch] = self._align([graphs[row] for row in batch], backwards)
            for row, path in zip(batch, found, strict=True):
                paths[row] = path
        return paths, likelihoods

    def _align(self, graphs: Sequence[_Graph], backwards: bool) -> tuple[list[Integers], Floats]:
        chains, means = [], []
        for graph in graphs:
            order = np.arange(len(graph.classes))
            if backwards:
                order[~graph.is_gap] = order[~graph.is_gap][::-1]
            chains.append(self._chain(graph, graph.classes[order]))
            means.append(self._means(graph)[order].numpy())
        frames, most = trellis.padded_frames(chains), max(map(len, means))

        def by_block(arrays: Sequence[NDArray]) -> Tensor:
            stack = torch.from_numpy(trellis.stacked(arrays, frames)).float()
            return stack.view(len(graphs), frames // BLOCK_FRAMES, BLOCK_FRAMES, -1)

        def score(states: Integers) -> Floats:
            def in_band(arrays: Sequence[NDArray]) -> Tensor:
                rows = np.arange(len(graphs))[:, None, None]
                return torch.from_numpy(trellis.stacked(arrays, most)[rows, states])

            # A frame's own term in the Gaussian is the same for every state, and is left out.
            features = F.pad(
                by_block([graph.features.numpy() for graph in graphs]), (0, 1), value=1
            )
            scores = features @ in_band([self._linear(each).numpy() for each in means]).mT
            speech = by_block([graph.speech for graph in graphs]).clamp(0.05, 0.95)
            against = DETECTOR_SCALE * speech.logit()
            pause = features @ self._linear(self._pause_mean[None]).T - against
            filler = features @ self._linear(self.speech_mean[None]).T - FILLER_COST
            spans = in_band([graph.spans.astype(np.float32) for graph in graphs])[:, :, None]
            seconds = by_block([graph.seconds for graph in graphs])
            scores -= DISTANCE_COST * (seconds - seconds.clamp(spans[..., 0], spans[..., 1])).abs_()
            classes = in_band([graph.classes for graph in graphs])[:, :, None]
            gaps = torch.where(classes == PAUSE, pause, pause.logaddexp(filler))
            return torch.where(classes < GAP_STATES, gaps, scores).double().numpy()

        return trellis.median_paths(chains, score)

    def _chain(self, graph: _Graph, classes: Integers) -> Chain:
        stay = self.stay[classes]
        skip = np.select(
            [classes == PAUSE, classes == FILLER], [PAUSE_SKIP, FILLER_SKIP], LETTER_SKIP
        )
        stay[[0, -1]], skip[-1] = [0, 1], 0
        skip[[1, -1 - GAP_STATES]] = 0.5  # A clip may start or end with or without a pause.
        return Chain(stay, skip, graph.path)

    def _sums(self, graph: _Graph) -> Tensor:
        """For each class, the count of its frames and then their sum."""
        frames = F.pad(graph.features, (1, 0), value=1)
        by_state = frames.new_zeros(len(graph.classes), frames.shape[1])
        by_state.index_add_(0, torch.from_numpy(graph.labels), frames)
        sums = frames.new_zeros(self.class_count, frames.shape[1])
        sums.index_add_(0, torch.from_numpy(graph.classes), by_state)
        return sums.index_add_(
            0, torch.from_numpy(graph.general[~graph.is_gap]), by_state[~graph.is_gap]
        )

    def _means(self, graph: _Graph) -> Tensor:
        """(states, features)"""
        sums = self.sums - self._sums(graph) if self.leaves_out else self.sums
        means = self.speech_mean
        for classes in (graph.general, graph.classes):
            means = (sums[classes, 1:] + PRIOR_FRAMES * means) / (sums[classes, :1] + PRIOR_FRAMES)
        return means

    @property
    def _pause_mean(self) -> Tensor:
        return self.sums[PAUSE, 1:] / self.sums[PAUSE, 0].clamp(min=1)

    def _linear(self, means: Tensor | NDArray) -> Tensor:
        """The weights, and last the bias, that give a frame's score under each of these means."""
        means = torch.as_tensor(means)
        weights = means @ self.precision
        return ACOUSTIC_SCALE * torch.cat([weights, -(weights * means).sum(1, keepdim=True) / 2], 1)


@cache
def _states_of(letter: str) -> list[tuple[tuple[str, int], tuple[str, int]]]:
    """For each state, a general class and its own. Accents and case make no difference."""
    sounds = folded(letter) or letter
    for script, count in _SYLLABLES.items():
        if script.match(sounds):  # One that is rare still has an onset, a nucleus and a coda.
            return [((script.pattern, state), (sounds, state)) for state in range(count)]
    if not sounds.isdigit():
        sounds = sounds.rstrip("0123456789")  # A tone's number
    states = [(sound, state) for sound in sounds for state in range(LETTER_STATES)]
    if sounds.isdigit():
        states = [(sounds, state) for state in range(len(states))]
    return [((sound, -1), (sound, state)) for sound, state in states]


@cache
def _front_end() -> LogMel:
    return LogMel(FeatureConfig(mels=MELS))


def _mfccs(log_mel: Tensor, speech: Tensor) -> Tensor:
    """With their deltas, after the mean and variance of the utterance's speech are taken out."""
    cosines = torch.cos(
        torch.outer(torch.arange(MELS) + 0.5, torch.arange(CEPSTRA)) * torch.pi / MELS
    )
    cepstra = log_mel.clamp(min=log_mel.max() - DYNAMIC_RANGE) @ cosines
    weights = F.normalize(speech + 1e-3, p=1, dim=0)
    cepstra = cepstra - weights @ cepstra
    cepstra = cepstra * (weights @ cepstra.square() + 1e-4).rsqrt()
    neighbours = F.pad(cepstra.T, (2, 2), mode="replicate").unfold(1, 5, 1)
    return torch.cat([cepstra, (neighbours @ torch.arange(-2.0, 3)).T], dim=1)


def _add_components(graphs: Sequence[_Graph], count: int) -> None:
    """Append the principal components of the encoder's output to each graph's features."""
    outputs = [each for graph in graphs if (each := graph.utterance.encoded) is not None]
    if not outputs:
        return
    step = 1 + sum(map(len, outputs)) // PCA_FRAMES
    sample = torch.cat([_centered(output)[::step] for output in outputs])
    scaled = sample / (deviations := sample.square().mean(0).sqrt() + 1e-4)
    basis = torch.linalg.eigh(scaled.T @ scaled).eigenvectors[:, -count:] / deviations[:, None]
    for graph in graphs:
        components = torch.zeros(len(graph.path), basis.shape[1])
        if (output := graph.utterance.encoded) is not None:
            projected = (_centered(output) @ basis).T[None]
            components = F.interpolate(projected, len(graph.path), mode="linear")[0].T
        graph.features = torch.cat([graph.features, components], dim=1)


def _centered(output: Tensor) -> Tensor:
    normalized = F.layer_norm(output.float(), output.shape[1:])
    return normalized - normalized.mean(0)


def _batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Indices, with like lengths together."""
    waiting = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    while waiting:
        longest = lengths[waiting[0]]
        alike = sum(2 * lengths[row] >= longest for row in waiting)
        size = max(1, min(alike, BATCH_FRAMES // longest))
        yield waiting[:size]
        waiting = waiting[size:]
