"""Fine-tuning Whisper: its encoder under a character decoder, or all of it."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from asr.corpus.batching import SILENCE, Indices, Target, stack_frames
from asr.corpus.feature_cache import FeatureCache
from asr.corpus.manifest import Utterance
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.families.training import (
    Epoch,
    Example,
    FamilyTraining,
    FineTuning,
    ModelSettings,
    Placement,
)
from asr.families.whisper.model import WhisperModel
from asr.families.whisper.tokenizer import MOST_HINT_TOKENS, Tuning, WhisperTokenizer, whisper_code
from asr.features import FRAMES_PER_SECOND
from asr.metrics.writing_systems import written_in
from asr.model.lora import add_adapters
from asr.model.network import Network
from asr.text import chinese
from asr.text.normalize import HAN, KANA

logger = logging.getLogger(__name__)

ENCODER_DEFAULTS = {
    "model.decoder_layers": 2,
    "model.decoder_positions": 0,
    "model.tied_embedding": False,
    "model.ctc_outputs": 1,
    "model.dropout": 0.1,
    "optimizer.encoder_rate": 0.5,
}
WHOLE_MODEL_DEFAULTS = {
    "batch_seconds": 120.0,  # Windows are long, and partly silence.
    "ctc_weight": 0.0,
    "label_smoothing": 0.0,
    "optimizer.kind": "adamw",
    "optimizer.learning_rate": 3e-5,
    "optimizer.weight_decay": 0.01,
}
WHOLE_MODEL_EPOCH_SHARE = 0.12
LORA_DEFAULTS = {"optimizer.learning_rate": 1e-3}

# How many rows are enough to tell a corpus's language, and its script
LANGUAGE_UTTERANCES, SCRIPT_UTTERANCES = 8, 300
# A corpus is in one Chinese script if it has no more than this share of rows in the other.
STRAY_SCRIPT_SHARE = 0.05

# Shares of the windows. The rest hold as many utterances as fit, which costs far less for each.
SINGLE_SHARE = 0.5
# Timestamps are for other runtimes, which read full windows, often after the text so far.
TIMED_SHARE = 0.35
AFTER_TEXT_SHARE = 0.5
# Of the others, these are padded in full, and the rest with a few seconds as at transcription.
FULL_SHARE = 0.2
SILENCE_FRAMES = 200, 1100
PAUSE_FRAMES = 0, 150
# Shortened windows come in few lengths, so that they share batches.
LENGTH_STEP = 256
# The start, language, task and end tokens, and a pair of timestamps
MARKER_TOKENS = 6


def fine_tuning(source: WhisperModel, keep_decoder: bool) -> FineTuning:
    if keep_decoder:
        training = WhisperTraining(source)
        return FineTuning(
            source,
            training,
            WHOLE_MODEL_DEFAULTS,
            epoch_share=WHOLE_MODEL_EPOCH_SHARE,
            lora_defaults=LORA_DEFAULTS,
        )
    new_heads = "model.decoder_layers", "model.ctc_outputs"
    return FineTuning(source, None, ENCODER_DEFAULTS, free_shape=new_heads)


class WhisperTraining(FamilyTraining):
    # Early in fine-tuning it loops on many clips, which transcription then decodes again.
    needs_fallback = True

    def __init__(self, source: WhisperModel) -> None:
        self.source = source

    def check(self, settings: ModelSettings) -> None:
        if settings.ctc_weight:
            raise AsrError(
                "Whisper's layout has no CTC head, so with --keep-decoder ctc_weight is 0"
            )

    def why_too_long(self, text: str) -> str | None:
        tokens, most = len(self.source.tokenizer.encode(text)), _most_text_tokens(self.source)
        return f"has {tokens} tokens, and Whisper writes at most {most}" if tokens > most else None

    def initial_model(
        self, rows: Sequence[Utterance], settings: ModelSettings, cache: FeatureCache
    ) -> SpeechModel:
        tokenizer = self.source.tokenizer
        # Rebuilt, since dropout may differ from the source's.
        weights = self.source.network.float().state_dict()
        if not settings.lora_rank:  # The next round of self-training starts from the source again.
            weights = {name: weight.clone() for name, weight in weights.items()}
        network = Network.from_weights(settings.model, settings.features.mels, weights)
        model = replace(self.source, network=network)
        spoken = _spoken_languages(rows, settings, model, cache)
        borrowed = dict(tokenizer.tuning.borrowed)
        for code, rows_in_language in spoken.items():
            if settings.language_token:
                borrowed[code] = tokenizer.language_code(settings.language_token)
            elif code not in (tokenizer.language_tokens or ["en"]):
                borrowed[code] = _nearest_language(model, rows_in_language, cache)
            if code in borrowed:
                logger.info(f"The language {code} takes Whisper's token for {borrowed[code]}.")
        if settings.lora_rank:
            assert network.decoder is not None
            for blocks in (
                network.encoder.blocks[settings.frozen_layers :],
                network.decoder.blocks,
            ):
                add_adapters(blocks, settings.lora_rank)
            model = replace(model, unadapted=weights)
        return replace(
            model,
            tokenizer=WhisperTokenizer(
                tokenizer.folder, tokenizer.config, Tuning(settings.task, borrowed)
            ),
            language=next(iter(spoken)) if len(spoken) == 1 else None,
            task=settings.task,
            script=_chinese_script([settings.target_of(row) for row in rows]),
        )

    def examples(
        self, rows: Sequence[Utterance], model: SpeechModel, settings: ModelSettings
    ) -> "WhisperWindows":
        return WhisperWindows(rows, model, settings)


class WhisperWindows:
    """Utterances laid out in windows of every kind that a fine-tuned Whisper will be given.

    A model forgets what it is not shown. Trained on single clips without timestamps, it would stop
    after one sentence of a long recording, and write no timestamps in the runtimes that need them.
    """

    def __init__(
        self, rows: Sequence[Utterance], model: SpeechModel, settings: ModelSettings
    ) -> None:
        assert isinstance(model.tokenizer, WhisperTokenizer)
        self.tokenizer, self.task = model.tokenizer, model.task
        self.window = round(model.window_seconds * FRAMES_PER_SECOND)
        self.most_tokens = _most_text_tokens(model)
        self.texts = [self.tokenizer.encode(settings.target_of(row)) for row in rows]
        self.languages = np.array(
            [model.language or whisper_code(row.language or "") for row in rows]
        )

    def arrange(
        self, frames: Indices, pitches: NDArray[np.float64], random: np.random.Generator
    ) -> Epoch:
        examples: list[Example] = []
        for language in np.unique(self.languages):
            rows = random.permutation(np.flatnonzero(self.languages == language)).tolist()
            waiting = [Placement(row, int(frames[row]), float(pitches[row])) for row in rows]
            examples += self._windows(waiting, str(language), random)
        return Epoch(
            np.array([example.frames for example in examples]),
            np.array([len(example.target.tokens) - example.target.given for example in examples]),
            examples.__getitem__,
        )

    def _windows(
        self, waiting: list[Placement], language: str, random: np.random.Generator
    ) -> Iterator[Example]:
        prompt, end = self.tokenizer.prompt(language, self.task), self.tokenizer.end
        earlier: list[int] = []
        while waiting:
            single = random.random() < SINGLE_SHARE
            placements, next_start = self._take(waiting, single, random)
            segments = self._segments(placements)
            if random.random() < TIMED_SHARE:
                tokens = [*prompt[:-1], *segments]  # The prompt's last token forbids timestamps.
                if waiting and next_start < self.window < next_start + waiting[-1].frames:
                    # Speech that is cut off gets only its start, from which a runtime reads on.
                    placements.append(waiting[-1]._replace(start=next_start))
                    tokens.append(self._timestamp(next_start))
                context = self._context(earlier, self.most_tokens - len(tokens), random)
                target = Target([*context, *tokens, end], [], given=len(context) + 1)
                yield Example(placements, self.window, target)
            else:
                text = [token for placement in placements for token in self.texts[placement.row]]
                target = Target([*prompt, *text, end], [])
                yield Example(placements, self._length(placements[-1], random), target)
            earlier = [*earlier, *segments][-MOST_HINT_TOKENS:]

    def _take(
        self, waiting: list[Placement], single: bool, random: np.random.Generator
    ) -> tuple[list[Placement], int]:
        """Utterances from the end of `waiting` for one window, and where the next would start."""
        placements: list[Placement] = []
        start = min(int(random.integers(*PAUSE_FRAMES)) // 2, self.window - waiting[-1].frames)
        room = self.most_tokens
        while waiting and not (single and placements):
            size = len(self.texts[waiting[-1].row])
            if placements and (start + waiting[-1].frames > self.window or size >= room):
                break
            placements.append(waiting.pop()._replace(start=start))
            start += placements[-1].frames + int(random.integers(*PAUSE_FRAMES))
            room -= size + 2
        return placements, start

    def _length(self, last: Placement, random: np.random.Generator) -> int:
        if random.random() < FULL_SHARE:
            return self.window
        wanted = last.start + last.frames + random.integers(*SILENCE_FRAMES)
        return min(self.window, LENGTH_STEP * math.ceil(wanted / LENGTH_STEP))

    def _segments(self, placements: list[Placement]) -> list[int]:
        return [
            token
            for row, frames, _, start in placements
            for token in (self._timestamp(start), *self.texts[row], self._timestamp(start + frames))
        ]

    def _timestamp(self, frame: int) -> int:
        return self.tokenizer.timestamp(frame / FRAMES_PER_SECOND)

    def _context(self, earlier: list[int], room: int, random: np.random.Generator) -> list[int]:
        """Runtimes put the text so far before the prompt, with its timestamps."""
        most = min(room, len(earlier))
        if most < 1 or random.random() >= AFTER_TEXT_SHARE:
            return []
        count = most if random.random() < 0.5 else 1 + random.integers(most)
        return self.tokenizer.after(earlier[-count:])


def _most_text_tokens(model: SpeechModel) -> int:
    return model.network.config.decoder_positions - MARKER_TOKENS


def _spoken_languages(
    rows: Sequence[Utterance], settings: ModelSettings, model: SpeechModel, cache: FeatureCache
) -> dict[str, list[Utterance]]:
    """The rows in each language, which Whisper's prompt has to name."""
    spoken: dict[str, list[Utterance]] = {}
    for row in rows:
        spoken.setdefault(whisper_code(settings.language or row.language or ""), []).append(row)
    if list(spoken) == [""]:
        code = model.language or _nearest_language(model, rows, cache)
        logger.warning(f"No row has a language, so it is taken to be {code}; --language sets it.")
        spoken = {code: list(rows)}
    if unnamed := spoken.get(""):
        raise AsrError(f"{unnamed[0].origin}: has no language; add it, or give --language")
    only_english = list(spoken) == ["en"] and settings.task == "transcribe"
    if not model.tokenizer.language_tokens and (settings.language_token or not only_english):
        raise AsrError(
            f"{settings.start_from}: can only transcribe English; start from a multilingual Whisper"
        )
    return spoken


@torch.no_grad()
def _nearest_language(model: SpeechModel, rows: Sequence[Utterance], cache: FeatureCache) -> str:
    """What Whisper's language detection takes this speech for."""
    tokens = model.tokenizer.language_tokens
    if not tokens:
        return "en"
    window = round(model.window_seconds * FRAMES_PER_SECOND)
    clips = cache.sample(rows, LANGUAGE_UTTERANCES)
    padded = [F.pad(clip, (0, 0, 0, window - len(clip)), value=SILENCE) for clip in clips]
    log_mel, lengths = stack_frames(padded, window)
    start = torch.full((len(clips), 1), model.tokenizer.prompt(None, "transcribe")[0])
    logits, *_ = model.network(model.front_end.normalize(log_mel, lengths), lengths, start)
    return list(tokens)[logits[:, 0, list(tokens.values())].log_softmax(1).sum(0).argmax()]


def _chinese_script(texts: list[str]) -> chinese.Script | None:
    """Whisper drifts between the scripts, so transcription has to hold it to the corpus's."""
    if written_in(KANA, texts) or not written_in(HAN, texts):
        return None
    sample = texts[:: max(1, len(texts) // SCRIPT_UTTERANCES)]
    scripts = Counter(filter(None, map(chinese.script_of_text, sample)))
    for script, count in scripts.items():
        if count >= (1 - STRAY_SCRIPT_SHARE) * scripts.total():
            return script
    return None
