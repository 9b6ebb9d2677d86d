"""One batch through the network: its languages, its text, and when each token is spoken."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr.checkpoint import SpeechModel
from asr.features import FRAMES_PER_SECOND
from asr.model.state import DecoderState
from asr.search.alignment import align_ctc, attention_scores, best_path
from asr.search.beam import Hypothesis, Request, search
from asr.search.filters import BanTokens, FavourPhrases, LogitFilter
from asr.text.characters import BOUNDARY
from asr.transcription.options import Options, ctc_writes

# A CPU encodes this many frames at a time, which keeps a layer's activations in its cache.
CPU_ENCODER_FRAMES = 4000
# A CTC head marks an instant in each letter. The letter's sound reaches at most this far from it.
CTC_REACH_SECONDS = 0.25


@dataclass(frozen=True)
class Decoded:
    text: str
    hypothesis: Hypothesis


@dataclass(frozen=True)
class Timing:
    """For each token, seconds into its window."""

    starts: NDArray[np.float64]
    peaks: NDArray[np.float64]  # Where it is heard best. Its start and end may take in a pause.
    ends: NDArray[np.float64]
    probabilities: NDArray[np.float64]


def decode_batch(
    model: SpeechModel, log_mel: Tensor, lengths: Tensor, options: Options
) -> list[Decoded]:
    """The text of (batch, frames, mels) in one attempt, as the model first writes it."""
    batch = EncodedBatch(model, log_mel, lengths, options)
    languages = [options.language] * len(log_mel)
    if options.language is None and model.tokenizer.language_tokens:
        languages = [batch.language_codes[row] for row in batch.language_scores()[:, 0].argmax(1)]
    return [Decoded(model.tokenizer.decode(best.tokens), best) for best in batch.write(languages)]


def token_limits(model: SpeechModel, encoder_frames: Tensor, prompt_length: int) -> Tensor:
    """Text ends with the decoder's position table or, if it has none, at one token a CTC frame."""
    config = model.network.config
    if config.decoder_positions:
        return torch.full_like(encoder_frames, config.decoder_positions - prompt_length)
    return encoder_frames * max(1, config.ctc_outputs) + 1


class EncodedBatch:
    @torch.inference_mode()
    def __init__(
        self, model: SpeechModel, log_mel: Tensor, lengths: Tensor, options: Options
    ) -> None:
        self.model, self.options, self.device = model, options, log_mel.device
        self.decoder, self.tokenizer = model.network.decoder, model.tokenizer
        self.frame_seconds = model.network.encoder.subsampling.factor / FRAMES_PER_SECOND
        self.language_codes = list(options.languages or self.tokenizer.language_tokens)
        encoded, self.lengths = _encode(model, log_mel, lengths)
        self.state = self.decoder.start(encoded, self.lengths)
        head = model.network.ctc_head
        self.ctc_logits = head(encoded, self.lengths) if head and model.ctc_transcribes else None

    @torch.inference_mode()
    def language_scores(self, spans: Sequence[NDArray[np.floating]] = ()) -> NDArray[np.float32]:
        """Log probabilities, (batch, 1 + spans, languages), for each whole clip and then for each
        of its spans, (count, 2) in seconds, when the decoder is shown that span alone."""
        edges = np.zeros((len(self.lengths), 1 + max(map(len, spans), default=0), 2))
        edges[:, :, 1] = self.lengths[:, None].numpy()
        for row, own in enumerate(spans):
            edges[row, 1 : 1 + len(own)] = own / self.frame_seconds
        starts, ends = torch.from_numpy(edges).to(self.device)[:, None, :, :, None].unbind(3)
        frames = torch.arange(int(self.lengths.max()), device=self.device)
        shown = (frames + 1 > starts) & (frames < ends)
        state = self.state.restarted(shown.to(self.state.memory[0].dtype).log())
        question = torch.tensor(self.tokenizer.prompt(None, self.options.task), device=self.device)
        logits = self.decoder.next_logits(question.expand(edges[..., 0].size, -1), state)
        tokens = [self.tokenizer.language_tokens[code] for code in self.language_codes]
        return logits[:, tokens].log_softmax(1).view(*edges.shape[:2], -1).cpu().numpy()

    @torch.inference_mode()
    def write(
        self, languages: Sequence[str | None], most_tokens: Tensor | None = None
    ) -> list[Hypothesis]:
        """With `most_tokens`, the search also gives up on a loop as soon as it sees one."""
        options = self.options
        prompts = [self.tokenizer.prompt(code, options.task, options.hints) for code in languages]
        limits = token_limits(self.model, self.lengths, len(prompts[0]))
        request = Request(
            prompts=torch.tensor(prompts, device=self.device),
            limits=limits if most_tokens is None else limits.minimum(most_tokens),
            end=self.tokenizer.end,
            filters=self._filters(),
            ctc_logits=self.ctc_logits,
            stops_loops=most_tokens is not None and not options.ctc_weight,
        )
        return search(self.decoder, self.state.restarted(self.state.memory_bias), request, options)

    def transcripts(self) -> list[str]:
        """What the CTC head alone heard."""
        assert self.ctc_logits is not None
        logits, lengths = self.ctc_logits
        paths = zip(logits.argmax(2).cpu(), lengths.tolist(), strict=True)
        letters = [path[:length].unique_consecutive() for path, length in paths]
        return [self.tokenizer.decode(tokens[tokens != BOUNDARY].tolist()) for tokens in letters]

    @torch.inference_mode()
    def time(
        self, texts: Sequence[list[int]], languages: Sequence[str | None], seconds: Sequence[float]
    ) -> list[Timing]:
        """When the tokens are spoken. Past its `seconds`, a clip is only padding."""
        if ctc_writes(self.model, self.options.task):
            return self._time_by_ctc(texts)
        return self._time_by_attention(texts, languages, seconds)

    def _filters(self) -> list[LogitFilter]:
        tokenizer = self.tokenizer
        filters: list[LogitFilter] = [
            BanTokens(tokenizer.banned, self.device),
            BanTokens(tokenizer.banned_first, self.device, only_first=True),
        ]
        if phrases := tokenizer.phrases([*self.options.hotwords, *self.options.prompt.split()]):
            filters.append(FavourPhrases(phrases))
        return filters

    def _time_by_ctc(self, texts: Sequence[list[int]]) -> list[Timing]:
        assert self.ctc_logits is not None
        log_probs, lengths = self.ctc_logits[0].float().log_softmax(2).cpu(), self.ctc_logits[1]
        tokens, counts = _stacked([[*text, BOUNDARY] for text in texts], BOUNDARY)
        spans = align_ctc(log_probs, tokens, counts - 1, lengths)
        firsts = spans[:, :, 0].clamp(max=log_probs.shape[1] - 1)
        probabilities = log_probs[torch.arange(len(texts))[:, None], firsts, tokens].exp().numpy()
        seconds = spans.numpy() * self.frame_seconds / self.model.network.config.ctc_outputs
        timings = []
        for row, text in enumerate(texts):
            starts, ends = seconds[row, : len(text)].T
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

    def _time_by_attention(
        self, texts: Sequence[list[int]], languages: Sequence[str | None], seconds: Sequence[float]
    ) -> list[Timing]:
        lengths = torch.tensor(seconds).div(self.frame_seconds).long().clamp(min=1)
        lengths = lengths.minimum(self.lengths)
        scores = torch.zeros(len(texts), max(map(len, texts)) + 1, int(lengths.max()))
        probabilities = []
        for row, (text, language) in enumerate(zip(texts, languages, strict=True)):
            prompt = self.tokenizer.prompt(language, self.options.task)
            state = self.state.of_utterance(row, int(self.lengths[row]))
            weights, likelihoods = self._follow(prompt, text, state)
            scores[row, : len(text) + 1, : lengths[row]] = attention_scores(
                weights[:, :, : lengths[row]].float()
            )
            probabilities.append(likelihoods)
        counts = torch.tensor([len(text) + 1 for text in texts])  # The end token takes the rest.
        edges = best_path(scores, torch.zeros(scores.shape[:2], dtype=torch.long), counts, lengths)
        frames = torch.arange(scores.shape[2])
        outside = (frames < edges[:, :-1, None]) | (frames > edges[:, 1:, None])
        peaks = scores.masked_fill_(outside, -torch.inf).argmax(2).numpy() * self.frame_seconds
        times = edges.numpy() * self.frame_seconds
        return [
            Timing(times[row, :count], peaks[row, :count], times[row, 1 : count + 1], likelihoods)
            for row, likelihoods in enumerate(probabilities)
            for count in [len(likelihoods)]
        ]

    def _follow(
        self, prompt: list[int], text: list[int], state: DecoderState
    ) -> tuple[Tensor, NDArray[np.float64]]:
        """Read a known text. Gives where the alignment heads look as each token and the end is
        chosen, (heads, tokens + 1, frames), and the probability of each token if it is needed."""
        state.watched = []
        vectors = self.decoder(torch.tensor([prompt + text], device=self.device), state)
        choosing = slice(len(prompt) - 1, None)
        weights = [state.watched[layer][0, head, choosing] for layer, head in self._heads()]
        if not self.options.word_timestamps:
            return torch.stack(weights), np.ones(len(text))
        logits = self.decoder.output(vectors[0, choosing])[:, : self._text_vocabulary()]
        chosen = logits.float().softmax(1)[torch.arange(len(text)), text]
        return torch.stack(weights), chosen.cpu().numpy()

    def _text_vocabulary(self) -> int | None:
        """Whisper's markers and timestamps follow its end token."""
        return self.tokenizer.end + 1 if self.tokenizer.banned else None

    def _heads(self) -> Sequence[tuple[int, int]]:
        config = self.model.network.config
        upper_half = range(config.decoder_layers // 2, config.decoder_layers)
        guess = [(layer, head) for layer in upper_half for head in range(config.heads)]
        return self.model.alignment_heads or guess


def _encode(model: SpeechModel, log_mel: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    rows = max(1, CPU_ENCODER_FRAMES // log_mel.shape[1]) if log_mel.is_cpu else len(log_mel)
    parts = []
    for frames, counts in zip(log_mel.split(rows), lengths.split(rows), strict=True):
        features = model.front_end.normalize(frames[:, : int(counts.max())], counts)
        parts.append(model.network.encoder(features, counts))
    longest = max(encoded.shape[1] for encoded, _ in parts)
    padded = [F.pad(encoded, (0, 0, 0, longest - encoded.shape[1])) for encoded, _ in parts]
    return torch.cat(padded), torch.cat([counts for _, counts in parts])


def _stacked(texts: Sequence[list[int]], filler: int) -> tuple[Tensor, Tensor]:
    rows = [torch.tensor(text) for text in texts]
    return pad_sequence(rows, True, filler), torch.tensor([len(text) for text in texts])
