"""Translating by way of a transcript, so that pairs of texts with no audio can teach it."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace

from asr import limits
from asr.audio import SAMPLE_RATE
from asr.corpus.manifest import Utterance
from asr.corpus.merging import cleaned
from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.families.loading import read_model
from asr.text.characters import canonical
from asr.training.data import Corpus
from asr.training.run import Run
from asr.training.self_training import self_train
from asr.training.start import NEW_TRANSLATOR

logger = logging.getLogger(__name__)

RECOGNIZER_TIME_SHARE = 0.65
TRANSLATOR_SETTINGS = {
    "task": "translate",
    "ctc_target": "translation",
    "ctc_weight": 0.5,
    "size": "small",
    "model": {
        "width": 192,
        "feed_forward": 384,
        "encoder_layers": 3,
        "decoder_layers": 1,
        "kernel_size": 5,
        "dropout": 0.15,
        "subsampling": "linear",
        "input_dropout": 0.1,
    },
    "augmentation": {"speed": 0, "tempo": 0, "frequency_masks": 0, "time_masks_per_second": 0},
    "optimizer": {"learning_rate": 0.004, "weight_decay": 0.1},
    "keep_checkpoints": 0,
}
BATCH_PAIRS, LEAST_EPOCHS, LEAST_STEPS = 64, 10, 2000
# The CTC head has room for this many times the characters that a word usually becomes.
CTC_ROOM = 1.4
LONGEST_PAIR_CHARACTERS = 1000  # Of either side. More is a paragraph, and slow to learn.


def is_wanted(run: Run) -> bool:
    """By default, if the translator would learn from more pairs than a direct model would."""
    config, corpus = run.config, run.corpus
    transcribed = sum(bool(row.text) for row in corpus.train)
    is_possible = (
        config.task == "translate"
        and run.start.training.tunes_search
        and transcribed > 0
        and any(row.text for row in corpus.valid)
    )
    if config.cascade and not is_possible:
        raise AsrError(
            "a cascade needs --task translate, a model that writes characters, and transcripts "
            "among both the training and the validation rows"
        )
    if config.cascade is not None:
        return config.cascade
    pairs = sum(bool(text.text and text.translation) for text in run.texts)
    return is_possible and transcribed + pairs > len(corpus.train)


def train_cascade(run: Run, audio: Sequence[Utterance], started: float) -> SpeechModel:
    """The settings are the recognizer's. The translator is small, and has its own."""
    corpus = run.corpus
    train, valid = ([row for row in part if row.text] for part in (corpus.train, corpus.valid))
    corpus = replace(corpus, train=train, valid=valid)
    settings = {**run.settings, "task": "transcribe", "metric": "cer", "cascade": False}
    recognizer = run.part("recognizer", RECOGNIZER_TIME_SHARE, corpus=corpus, settings=settings)
    translator = _translator_run(run, corpus)
    logger.info("Training a cascade. First, the recognizer.")
    if audio:
        checkpoint = self_train(recognizer, audio, started)
    else:
        recognizer.finish(started)
        checkpoint = recognizer.folder.model
    logger.info("Now the translator, which is validated on the true transcripts.")
    translator.finish(time.monotonic())
    parts = read_model(checkpoint), read_model(translator.folder.model)
    return replace(parts[0], task="translate", translator=parts[1])


def _translator_run(run: Run, corpus: Corpus) -> Run:
    config, front_end = run.config, NEW_TRANSLATOR.training.extractor(run.config)
    word_seconds = front_end.hop_length / SAMPLE_RATE

    def as_pair(row: Utterance) -> Utterance:
        for target in ("text", "translation"):
            row = cleaned(row, target, corpus.rules(target))
        seconds = word_seconds * len(front_end.read(row.text or ""))
        return replace(row, audio_filepath="", offset=0.0, duration=seconds)

    valid = list(map(as_pair, corpus.valid))
    held_out = {canonical(row.text or "") for row in valid}
    language = config.language or corpus.train[0].language
    written = (
        as_pair(Utterance("", text.text, translation=text.translation, language=language))
        for text in run.texts
        if all(0 < len(side) <= LONGEST_PAIR_CHARACTERS for side in text)
    )
    train = list(map(as_pair, corpus.train))
    train += [
        row for row in written if row.translation and canonical(row.text or "") not in held_out
    ]
    seconds = sum(row.duration or 0 for row in train)
    characters_per_word = sum(len(row.translation or "") for row in train) * word_seconds / seconds
    batch_pairs = min(BATCH_PAIRS, math.ceil(len(train) / 20))
    settings = {
        **TRANSLATOR_SETTINGS,
        **{
            key: getattr(config, key)
            for key in ("metric", "seed", "mixed_precision", "tune_search")
        },
        "model.ctc_outputs": min(limits.CTC_OUTPUTS, math.ceil(CTC_ROOM * characters_per_word)),
        "batch_seconds": round(batch_pairs * seconds / len(train), 1),
        "epochs": config.translator_epochs
        or max(LEAST_EPOCHS, round(LEAST_STEPS * batch_pairs / len(train))),
    }
    return run.part(
        "translator",
        1 - RECOGNIZER_TIME_SHARE,
        corpus=Corpus(train, valid, [], is_split=False),
        texts=[text for text in run.texts if not text.text],
        settings=settings,
        start=NEW_TRANSLATOR,
    )
