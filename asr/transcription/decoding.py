"""One batch of windows through a model: their languages, their text, and the time of each token."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr.families.base import Features, PaddingMode, SpeechModel
from asr.model.state import DecoderState
from asr.search.beam import Hypothesis, search
from asr.search.ctc import FLOOR, CtcPrefixScorer, greedy_ctc
from asr.search.ngram import NgramScorer, TextScorer
from asr.search.scorers import (
    BanTokens,
    DecoderScorer,
    Hotwords,
    HotwordScorer,
    LogitFilter,
    Scorer,
)
from asr.search.transducer import align_transducer, transducer_search
from asr.text.language_model import LanguageModel
from asr.text.words import has_letters
from asr.transcription.options import Options, resolve_options
from asr.transcription.timestamps import (
    NO_TIMING,
    Timing,
    Trace,
    time_by_attention,
    time_by_ctc,
    time_by_transducer,
)
from asr.vad.frames import FRAME_SECONDS
from asr.vad.windows import Window

# Nobody speaks this fast, even in a script of which each letter takes three tokens.
TOKENS_PER_SECOND = 50
# A model that learned from subtitles names a sound in these: [Music], (dog barks), *sneezes*.
CAPTION_MARKS = "[(*"
NO_OPINION = 0.5  # The language confidence of a model that has no languages to choose from
# In a language that it lacks, a model is seldom this sure of its tokens.
NATIVE_PROBABILITY = 0.9
HOTWORD_BEAM_SIZE = 4  # Greedy search is past a phrase's first token before it earns anything.
OUTPUT_ROWS = 128  # Scored at a time, which bounds the memory of their logits

LanguageScores = Mapping[str, float]  # The log probability of each language


@dataclass(frozen=True)
class DecodingRequest:
    """One try at a window."""

    window: Window
    options: Options
    padding: PaddingMode = "sampled"
    # As a reference decoder would: the samples as they are, no watch for loops, and no fallback
    exact: bool = False
    channel: int = 0  # Among those of its source that are transcribed apart
    is_one_word: bool = False  # Its recording is too short for the detector to be sure of.
    # For a model that cannot tell by itself: the identifier's result, and a language that the model
    # lacks and that this may be
    identified: "DecodingResult | None" = None
    suspected_language: str | None = None
    splits: int = 0  # How often it has been cut in two with no gap to show where
    tokens: Sequence[int] = ()  # Its text, if that is known and is only to be aligned
    hinted: "DecodingResult | None" = None  # What came of it with hints, which this is to confirm


@dataclass(frozen=True)
class DecodingResult:
    model: SpeechModel
    request: DecodingRequest
    language: str | None
    language_scores: LanguageScores | None  # If the language was detected
    no_speech: float  # The model's probability of that or, if it has none, how unsure its text is
    caption: float  # The probability that it would name a sound instead, if that were allowed
    language_confidence: float  # In the likeliest of all its languages
    # For each of the window's phrases, if the language was detected and there are several
    phrase_languages: Sequence[LanguageScores] = ()
    hypotheses: Sequence[Hypothesis] = ()  # The best first
    pieces: Sequence[str] = ()  # The text of each token of the best
    timing: Timing = NO_TIMING
    transcript: str | None = None  # Beside a translation

    @property
    def is_foreign(self) -> bool:
        """Whether the identifier suspects a language that the model lacks, and the text agrees."""
        is_suspect = self.request.suspected_language is not None
        return is_suspect and self.timing.mean_probability < NATIVE_PROBABILITY

    @property
    def hypothesis(self) -> Hypothesis:
        return self.hypotheses[0]

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

    @property
    def word_peaks(self) -> NDArray[np.float64]:
        """When the tokens that are not punctuation are heard."""
        return self.timing.peaks[[has_letters(piece) or not piece for piece in self.pieces]]


def decode(
    model: SpeechModel, requests: Sequence[DecodingRequest], options: Options
) -> list[DecodingResult]:
    """The requests share these options, but for their languages, and are all exact or all not."""
    if model.translator is not None:
        return _decode_in_cascade(model, requests, options)
    batch = encode(model, requests, options)
    results = _identified(batch, requests)
    seconds = [request.window.seconds for request in requests]
    languages = [result.language for result in results]
    n_bests = batch.generate(languages, None if requests[0].exact else seconds)
    timings = batch.time_generated([n_best[0] for n_best in n_bests], seconds)
    has_both = options.task == "translate" and model.ctc_writes("transcribe")
    transcripts = batch.ctc_transcripts() if has_both else [None] * len(requests)
    return [
        replace(
            result,
            no_speech=result.no_speech
            if model.tokenizer.no_speech
            else 1 - timing.mean_probability,
            hypotheses=n_best,
            pieces=model.tokenizer.pieces(n_best[0].tokens),
            timing=timing,
            transcript=transcript,
        )
        for result, n_best, timing, transcript in zip(
            results, n_bests, timings, transcripts, strict=True
        )
    ]


def _decode_in_cascade(
    model: SpeechModel, requests: Sequence[DecodingRequest], options: Options
) -> list[DecodingResult]:
    """The options are for the part that writes the text that they ask for."""
    recognizer, translator = model.for_task("transcribe"), model.for_task("translate")
    if options.task == "transcribe":
        return decode(recognizer, requests, options)
    heard = decode(recognizer, requests, resolve_options(recognizer, {"vad": options.vad}))
    words = [translator.front_end.read(result.text) for result in heard]
    frames, counts = pad_sequence(words, batch_first=True), torch.tensor(list(map(len, words)))
    batch = EncodedBatch(translator, Features(frames.to(model.device), counts), options)
    seconds = (counts * translator.frame_seconds).tolist()
    n_bests = batch.generate([result.language for result in heard], seconds)
    timings = batch.time_generated([n_best[0] for n_best in n_bests], seconds)
    return [
        replace(
            result,
            model=translator,
            hypotheses=n_best,
            pieces=translator.tokenizer.pieces(n_best[0].tokens),
            timing=_spread(timing, result.timing),
            transcript=result.text,
        )
        if result.text
        else result
        for result, n_best, timing in zip(heard, n_bests, timings, strict=True)
    ]


def _spread(translated: Timing, heard: Timing) -> Timing:
    """A translation's tokens share out its transcript's time, and are no surer than that is."""
    count, marks = len(translated.peaks), [*heard.starts, heard.ends[-1]]
    edges = np.interp(np.linspace(0, 1, count + 1), np.linspace(0, 1, len(marks)), marks)
    probabilities = translated.probabilities * heard.mean_probability
    return Timing(edges[:-1], (edges[:-1] + edges[1:]) / 2, edges[1:], probabilities)


def identify(
    model: SpeechModel, requests: Sequence[DecodingRequest], options: Options
) -> list[DecodingResult]:
    """Results with no text: the languages of the windows, and whether they hold speech."""
    return _identified(encode(model, requests, options), requests)


def _identified(batch: "EncodedBatch", requests: Sequence[DecodingRequest]) -> list[DecodingResult]:
    model, options = batch.model, batch.options
    windows = [request.window for request in requests]
    languages = [request.options.language for request in requests]
    detected: dict[int, LanguageScores] = {}
    if batch.language_codes and None in languages:
        detected = {
            row: scores for row, scores in enumerate(batch.detect_language()) if not languages[row]
        }
    for row, scores in detected.items():
        languages[row] = max(scores, key=scores.__getitem__)
    phrased = {row: windows[row].phrases for row in detected if not requests[row].exact}
    phrase_languages = batch.detect_phrase_languages(
        {row: phrases for row, phrases in phrased.items() if len(phrases) > 1}
    )
    no_speech = [0.0] * len(requests)
    captions = [request.identified.caption if request.identified else 0.0 for request in requests]
    confidences = [
        request.identified.language_confidence if request.identified else NO_OPINION
        for request in requests
    ]
    is_in_doubt = options.vad and not all(window.is_certain for window in windows)
    if model.tokenizer.no_speech and is_in_doubt and not requests[0].exact:
        likeliest, confidences = batch.likeliest_languages()
        no_speech = batch.no_speech_probabilities()
        captions = batch.caption_probabilities(likeliest)
    return [
        DecodingResult(
            model,
            request,
            languages[row],
            detected.get(row),
            no_speech[row],
            captions[row],
            confidences[row],
            phrase_languages.get(row, ()),
        )
        for row, request in enumerate(requests)
    ]


def encode(
    model: SpeechModel,
    requests: Sequence[DecodingRequest],
    options: Options,
    *,
    keeps_output: bool = False,
) -> "EncodedBatch":
    clips = [
        request.window.samples if request.exact else request.window.levelled()
        for request in requests
    ]
    features = model.features(clips, [request.padding for request in requests])
    return EncodedBatch(model, features, options, keeps_output=keeps_output)


class EncodedBatch:
    """The encoder's output for a batch, and all that the model's heads can say about it."""

    def __init__(
        self,
        model: SpeechModel,
        features: Features,
        options: Options,
        *,
        keeps_output: bool = False,
    ) -> None:
        self.model, self.options, self.device = model, options, model.device
        self.decoder, self.tokenizer = model.network.decoder, model.tokenizer
        self.transducer = None if options.ctc_weight else model.network.transducer
        detectable = self.tokenizer.language_tokens
        self.language_codes = list(options.languages or detectable) if detectable else []
        self.lengths, self.state, self.output = model.encode(features, keeps_output=keeps_output)

    def detect_language(self) -> list[LanguageScores]:
        rows = self.language_log_probs().tolist()
        return [dict(zip(self.language_codes, row, strict=True)) for row in rows]

    def language_log_probs(self) -> NDArray[np.float32]:
        """(batch, languages)"""
        tokens = [self.tokenizer.language_tokens[code] for code in self.language_codes]
        return self._start_token_logits[:, tokens].log_softmax(1).cpu().numpy()

    @torch.inference_mode()
    def detect_phrase_languages(
        self, phrases: Mapping[int, Sequence[tuple[int, int]]]
    ) -> dict[int, list[LanguageScores]]:
        """For the phrases of some rows, each given as the detector's start and end frames.

        Nothing is encoded again: each phrase is a beam that may not attend to the others.
        """
        if not phrases:
            return {}
        assert self.decoder is not None and self.state is not None
        memory, beams = self.state.memory[0], max(map(len, phrases.values()))
        bias = torch.zeros(memory.shape[0], 1, beams, memory.shape[2])
        for row, row_phrases in phrases.items():
            spans = (np.array(row_phrases) * FRAME_SECONDS / self.model.frame_seconds).astype(int)
            for beam, (start, end) in enumerate(spans):
                bias[row, 0, beam, :start] = bias[row, 0, beam, end : spans[-1, 1]] = -torch.inf
        bias = memory.new_empty(bias.shape).copy_(bias)
        bias += 0 if self.state.memory_bias is None else self.state.memory_bias
        state = DecoderState(self.state.memory, bias, self.state.order)
        vectors = self.decoder(self._start_tokens.repeat(beams, 1), state)[:, 0]
        asked = [row * beams + beam for row, spans in phrases.items() for beam in range(len(spans))]
        tokens = [self.tokenizer.language_tokens[code] for code in self.language_codes]
        logits = [
            self.decoder.output(part)[:, tokens] for part in vectors[asked].split(OUTPUT_ROWS)
        ]
        scores = iter(torch.cat(logits).float().log_softmax(1).tolist())
        return {
            row: [dict(zip(self.language_codes, next(scores), strict=True)) for _ in spans]
            for row, spans in phrases.items()
        }

    def likeliest_languages(self) -> tuple[list[str | None], list[float]]:
        """Of all that the model knows, whichever the caller allows, with their probabilities."""
        known = self.tokenizer.language_tokens
        if not known:
            return [None] * len(self.lengths), [NO_OPINION] * len(self.lengths)
        best, codes = (
            self._start_token_logits[:, list(known.values())].softmax(1).max(1),
            list(known),
        )
        return [codes[index] for index in best.indices.tolist()], best.values.tolist()

    @torch.inference_mode()
    def caption_probabilities(self, languages: Sequence[str | None]) -> list[float]:
        """The languages are those that the clips sound like. In any other, speech is a sound."""
        assert self.decoder is not None and self.state is not None
        tokenizer = self.tokenizer
        prompts = [tokenizer.prompt(code, self.model.task) for code in languages]
        tokens = torch.tensor(prompts, device=self.device)
        logits = self.decoder.next_logits(tokens, self.state.restarted())
        marks = [tokenizer.encode(mark)[-1] for mark in CAPTION_MARKS]
        return logits.softmax(1)[:, marks].sum(1).tolist()

    def no_speech_probabilities(self) -> list[float]:
        assert self.tokenizer.no_speech is not None
        return self._start_token_logits.softmax(1)[:, self.tokenizer.no_speech].tolist()

    @torch.inference_mode()
    def generate(
        self, languages: Sequence[str | None], seconds: Sequence[float] | None = None
    ) -> list[list[Hypothesis]]:
        """Each clip's n-best list. Given their lengths, loops and runaways are cut short."""
        options, end, weight = self.options, self.tokenizer.end, self.options.ctc_weight
        phrases = self.tokenizer.phrases([*options.hotwords, *options.prompt.split()])
        if phrases and self.decoder is None:
            options = replace(options, beam_size=max(options.beam_size, HOTWORD_BEAM_SIZE))
        scorers, partial = self._language_model_scorers(options)
        if not (scorers or partial):
            options = replace(options, lm_weight=0.0)
        if phrases:
            hotwords = Hotwords(phrases, None if self.transducer is None else end)
            shape = len(languages), options.beams, self.model.network.vocabulary_size
            scorers.append((HotwordScorer(hotwords, *shape), 1.0))
        is_greedy = options.beams == 1 and not options.temperature
        if weight == 1 and is_greedy and not (scorers or partial):
            return [[best] for best in greedy_ctc(*self._ctc_logits, end)]
        if self.transducer is not None:
            assert self.output is not None
            return transducer_search(
                self.transducer, self.output, self.lengths, end, options, scorers, partial
            )
        prompts = [self.tokenizer.prompt(code, options.task, options.hints) for code in languages]
        limits = self.model.token_limits(self.lengths, len(prompts[0]))
        if seconds is not None:
            limits = limits.minimum(((torch.tensor(seconds) + 1) * TOKENS_PER_SECOND).long())
        if weight < 1:
            scorers.append((self._decoder_scorer(prompts, int(limits.max())), 1 - weight))
        if weight > 0:
            scorers.append((CtcPrefixScorer(*self._ctc_logits, options.beams, end), weight))
        stops_loops = seconds is not None and not weight
        n_bests = search(
            scorers, limits.to(self.device), end, options, partial, stops_loops=stops_loops
        )
        if seconds is None:
            return n_bests
        return [[best if best.ended else best.without_loop(), *rest] for best, *rest in n_bests]

    def ctc_transcripts(self) -> list[str]:
        hypotheses = greedy_ctc(*self._ctc_logits, self.tokenizer.end)
        return [self.tokenizer.decode(best.tokens) for best in hypotheses]

    @torch.inference_mode()
    def log_likelihoods(
        self, texts: Sequence[list[int]], languages: Sequence[str | None]
    ) -> NDArray[np.float64]:
        """That of each clip's text, by the head that leans most on the sound."""
        if self.transducer is not None:
            return np.array(
                [max(path.score, FLOOR * len(path.tokens)) for path in self._viterbi(texts)]
            )
        if not self.model.ctc_writes(self.options.task):
            return np.array(
                [float(log_probs.sum()) for _, log_probs in self._teacher_force(texts, languages)]
            )
        logits, lengths = self._ctc_logits
        log_probs = logits.float().log_softmax(2).transpose(0, 1).cpu()
        labels = torch.tensor([token for text in texts for token in text], dtype=torch.long)
        counts = torch.tensor([len(text) for text in texts])
        losses = F.ctc_loss(log_probs, labels, lengths, counts, self.tokenizer.end, "none")
        # A text with no room in its frames is as unlikely as one whose every token is at the floor.
        return torch.maximum(-losses, FLOOR * counts).double().numpy()

    @torch.inference_mode()
    def time_known(
        self, texts: Sequence[list[int]], languages: Sequence[str | None], seconds: Sequence[float]
    ) -> list[Timing]:
        """When the tokens of known texts are spoken. Past its `seconds`, a clip is only padding."""
        if self.transducer is not None:
            return self.time_generated(self._viterbi(texts), seconds)

        def traces() -> list[Trace]:
            forced = self._teacher_force(texts, languages)
            return [Trace(queries, log_probs[:-1].exp().tolist()) for queries, log_probs in forced]

        return self._time(texts, traces, seconds)

    @torch.inference_mode()
    def time_generated(
        self, hypotheses: Sequence[Hypothesis], seconds: Sequence[float]
    ) -> list[Timing]:
        """The same for what `generate` gave, which spares the decoder a second pass."""
        if self.transducer is not None:
            return [
                time_by_transducer(hypothesis, self.model.frame_seconds)
                for hypothesis in hypotheses
            ]
        traces = [Trace(h.queries, h.probabilities) for h in hypotheses if h.queries is not None]
        return self._time([best.tokens for best in hypotheses], lambda: traces, seconds)

    @cached_property
    @torch.inference_mode()
    def _ctc_logits(self) -> tuple[Tensor, Tensor]:
        assert self.model.network.ctc_head is not None
        return self.model.network.ctc_head(self.output, self.lengths)

    @cached_property
    @torch.inference_mode()
    def _start_token_logits(self) -> Tensor:
        assert self.decoder is not None and self.state is not None
        return self.decoder.next_logits(self._start_tokens, self.state.restarted())

    @property
    def _start_tokens(self) -> Tensor:
        start = self.tokenizer.prompt(None, self.options.task)[0]
        return torch.full((len(self.lengths), 1), start, device=self.device)

    def _language_model_scorers(
        self, options: Options
    ) -> tuple[list[tuple[Scorer, float]], TextScorer | None]:
        """For the model's own n-gram, or for the caller's in its place."""
        model, tokenizer, count = self.model, self.tokenizer, len(self.lengths)
        has_blanks = self.transducer is not None
        if options.lm_weight and isinstance(options.lm, LanguageModel):
            return [], TextScorer(options.lm, tokenizer, count, options, has_blanks=has_blanks)
        if options.lm_weight and model.language_model and options.task == model.task:
            pieces = tokenizer.pieces(range(model.network.vocabulary_size))
            scorer = NgramScorer(
                model.language_model, pieces, tokenizer.end, count, options, has_blanks=has_blanks
            )
            return [(scorer, 1.0)], None
        return [], None

    def _decoder_scorer(self, prompts: list[list[int]], most_tokens: int) -> DecoderScorer:
        assert self.decoder is not None and self.state is not None
        return DecoderScorer(
            self.decoder,
            self._state_in_order(),
            torch.tensor(prompts, device=self.device),
            self.options.beams,
            most_tokens,
            self._filters(),
            keeps_queries=not self.model.ctc_writes(self.options.task),
        )

    def _state_in_order(self) -> DecoderState:
        """Before any token, with the memory put back as it was before an earlier search."""
        state = self.state
        assert state is not None
        if state.order != sorted(state.order):
            indices = torch.tensor(state.order, device=self.device).argsort()
            for tensor in [*chain.from_iterable(state.memory), state.memory_bias]:
                if tensor is not None:
                    tensor.copy_(tensor[indices])
            state.order.sort()
        return state.restarted()

    def _filters(self) -> list[LogitFilter]:
        return [
            BanTokens(self.tokenizer.banned, self.device),
            BanTokens(self.tokenizer.banned_first, self.device, only_first=True),
        ]

    def _viterbi(self, texts: Sequence[list[int]]) -> list[Hypothesis]:
        assert self.transducer is not None and self.output is not None
        return [
            align_transducer(self.transducer, frames[:length], text, self.tokenizer.end)
            for frames, length, text in zip(self.output, self.lengths.tolist(), texts, strict=True)
        ]

    def _teacher_force(
        self, texts: Sequence[list[int]], languages: Sequence[str | None]
    ) -> list[tuple[Tensor, Tensor]]:
        """For each text and its end token, the cross-attention queries and log probabilities."""
        assert self.decoder is not None and self.state is not None
        prompts = [self.tokenizer.prompt(code, self.options.task) for code in languages]
        rows = [torch.tensor(prompts[row] + texts[row]) for row in self.state.order]
        tokens = pad_sequence(rows, batch_first=True).to(self.device)
        state = self.state.restarted()
        state.keep_queries(*tokens.shape)
        vectors = self.decoder(tokens, state)
        assert state.queries is not None
        forced = []
        for row, (prompt, text) in enumerate(zip(prompts, texts, strict=True)):
            index = state.order.index(row)
            choosing = slice(len(prompt) - 1, len(prompt) + len(text))
            log_probs = self.decoder.output(vectors[index, choosing]).float().log_softmax(1)
            chosen = log_probs[range(len(text) + 1), [*text, self.tokenizer.end]]
            forced.append((state.queries[:, index, choosing], chosen))
        return forced

    def _time(
        self,
        texts: Sequence[list[int]],
        traces: Callable[[], list[Trace]],
        seconds: Sequence[float],
    ) -> list[Timing]:
        model = self.model
        if model.ctc_writes(self.options.task):
            step_seconds = model.frame_seconds / model.network.config.ctc_outputs
            return time_by_ctc(texts, *self._ctc_logits, step_seconds, self.tokenizer.end)
        assert self.state is not None
        frames = torch.tensor(seconds).div(model.frame_seconds).long().clamp(min=1)
        return time_by_attention(model, traces(), self.state, frames.minimum(self.lengths))
