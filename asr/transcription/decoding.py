"""One batch through the network: its languages, its text, and when each token is spoken."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr.checkpoint import SpeechModel
from asr.features import FRAMES_PER_SECOND
from asr.model.padding import Sample
from asr.search.beam import Hypothesis, Request, search
from asr.search.filters import BanTokens, FavourPhrases, LogitFilter
from asr.text.characters import BOUNDARY
from asr.transcription.encoding import encode_frames
from asr.transcription.options import Options, ctc_writes
from asr.transcription.timing import Timing, Trace, time_by_attention, time_by_ctc


def decode_batch(
    model: SpeechModel, log_mel: Tensor, lengths: Tensor, options: Options
) -> list[str]:
    """The text of (batch, frames, mels) in one attempt, as the model first writes it."""
    batch = EncodedBatch(model, log_mel, lengths, options)
    languages = [options.language] * len(log_mel)
    if options.language is None and model.tokenizer.language_tokens:
        languages = [batch.language_codes[row] for row in batch.language_scores().argmax(1)]
    return [model.tokenizer.decode(best.tokens) for best in batch.write(languages)]


def token_limits(model: SpeechModel, encoder_frames: Tensor, prompt_length: int) -> Tensor:
    """Text ends with the decoder's position table or, if it has none, at one token a CTC frame."""
    config = model.network.config
    if config.decoder_positions:
        return torch.full_like(encoder_frames, config.decoder_positions - prompt_length)
    return encoder_frames * max(1, config.ctc_outputs) + 1


class EncodedBatch:
    def __init__(
        self,
        model: SpeechModel,
        log_mel: Tensor,
        lengths: Tensor,
        options: Options,
        sample: Sample | None = None,
    ) -> None:
        self.model, self.options, self.device = model, options, log_mel.device
        self.decoder, self.tokenizer = model.network.decoder, model.tokenizer
        self.frame_seconds = model.network.encoder.subsampling.factor / FRAMES_PER_SECOND
        self.language_codes = list(options.languages or self.tokenizer.language_tokens)
        self.state, self.lengths, self.ctc_logits = encode_frames(
            model.front_end,
            model.network,
            log_mel,
            lengths,
            with_ctc=model.ctc_transcribes,
            sample=sample,
        )

    def language_scores(self) -> NDArray[np.float32]:
        """Log probabilities: (batch, languages)."""
        tokens = [self.tokenizer.language_tokens[code] for code in self.language_codes]
        return self._first_impression[:, tokens].log_softmax(1).cpu().numpy()

    def no_speech_probabilities(self) -> list[float]:
        assert self.tokenizer.no_speech is not None
        return self._first_impression.softmax(1)[:, self.tokenizer.no_speech].tolist()

    @cached_property
    def _first_impression(self) -> Tensor:
        """The logits after the start token alone."""
        start = self.tokenizer.prompt(None, self.options.task)[0]
        tokens = torch.full((len(self.lengths), 1), start, device=self.device)
        with torch.inference_mode():
            return self.decoder.next_logits(tokens, self.state.restarted())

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
            keeps_queries=not ctc_writes(self.model, options.task),
        )
        return search(self.decoder, self.state.restarted(), request, options)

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
        return self._time(texts, lambda: self._follow(texts, languages), seconds)

    @torch.inference_mode()
    def time_written(self, written: Sequence[Hypothesis], seconds: Sequence[float]) -> list[Timing]:
        """The same for what `write` gave, which spares the decoder a second pass."""
        traces = [
            Trace(best.queries, best.probabilities) for best in written if best.queries is not None
        ]
        return self._time([best.tokens for best in written], lambda: traces, seconds)

    def _filters(self) -> list[LogitFilter]:
        tokenizer = self.tokenizer
        filters: list[LogitFilter] = [
            BanTokens(tokenizer.banned, self.device),
            BanTokens(tokenizer.banned_first, self.device, only_first=True),
        ]
        if phrases := tokenizer.phrases([*self.options.hotwords, *self.options.prompt.split()]):
            filters.append(FavourPhrases(phrases))
        return filters

    def _time(
        self,
        texts: Sequence[list[int]],
        traces: Callable[[], list[Trace]],
        seconds: Sequence[float],
    ) -> list[Timing]:
        if ctc_writes(self.model, self.options.task):
            assert self.ctc_logits is not None
            step_seconds = self.frame_seconds / self.model.network.config.ctc_outputs
            return time_by_ctc(texts, *self.ctc_logits, step_seconds)
        frames = torch.tensor(seconds).div(self.frame_seconds).long().clamp(min=1)
        keys = [
            [layer.key[self.state.order.index(row)] for layer in self.state.memory]
            for row in range(len(texts))
        ]
        return time_by_attention(
            self.model, traces(), keys, frames.minimum(self.lengths), self.frame_seconds
        )

    def _follow(self, texts: Sequence[list[int]], languages: Sequence[str | None]) -> list[Trace]:
        """Have the decoder read known texts."""
        prompts = [self.tokenizer.prompt(code, self.options.task) for code in languages]
        rows = [torch.tensor(prompts[row] + texts[row]) for row in self.state.order]
        tokens = pad_sequence(rows, batch_first=True).to(self.device)
        state = self.state.restarted()
        state.keep_queries(*tokens.shape)
        vectors = self.decoder(tokens, state)
        assert state.queries is not None
        traces = []
        for row, (prompt, text) in enumerate(zip(prompts, texts, strict=True)):
            place = state.order.index(row)
            choosing = slice(len(prompt) - 1, len(prompt) + len(text))
            logits = self.decoder.output(vectors[place, choosing]).float()
            logits[:, self.tokenizer.banned] = -torch.inf
            probabilities = logits.softmax(1)[range(len(text)), text].tolist()
            traces.append(Trace(state.queries[:, place, choosing], probabilities))
        return traces
