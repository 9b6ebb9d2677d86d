"""From manifests, texts and settings to a trained checkpoint, in one run or in several."""

import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

from asr import hardware
from asr.corpus.feature_cache import clear_cache
from asr.corpus.texts import read_texts
from asr.distributed import ProcessGroup, process_group
from asr.families.loading import read_model
from asr.training import cascade
from asr.training.config import TrainingConfig, configured, starting_config
from asr.training.data import Manifests, read_corpus, read_untranscribed
from asr.training.model_folder import ModelFolder
from asr.training.run import Run
from asr.training.run_folder import began_in_0_1
from asr.training.self_training import self_train
from asr.training.start import starting_point

logger = logging.getLogger(__name__)

# From less speech than this, a model with no pretrained start makes far more errors.
SMALL_CORPUS_HOURS = 10

StrPath = str | os.PathLike[str]


def train(
    manifest: Manifests,
    output: StrPath,
    *,
    valid: Manifests | None = None,
    text: StrPath | Iterable[StrPath] = (),
    untranscribed: Manifests = (),
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Path:
    """Train a model, or resume the run in `output`. Returns the folder of the best checkpoint.

    `manifest` and `valid` are each a manifest's path, rows such as
    `{"audio_filepath": "a.wav", "text": "yes"}`, or a list of either. Without `valid`, a part of
    the rows is set aside. `text` is files of sentences with no audio, or tables of transcripts and
    their translations. `untranscribed` is audio to self-train on: recordings, folders, manifests
    or rows. `settings` are those of a config file, by dotted names or in tables:
    `{"epochs": 20, "model.width": 256}` or `{"epochs": 20, "model": {"width": 256}}`.
    """
    started, path, settings = time.monotonic(), Path(output), settings or {}
    given = configured(TrainingConfig(), settings)
    is_from_0_1 = began_in_0_1(path)
    if is_from_0_1 and given.start_from:  # That release trained all of the encoder's weights.
        settings = {"keep_encoder": not given.keep_decoder, "lora_rank": 0, **settings}
    texts = read_texts([text] if isinstance(text, str | os.PathLike) else text, given.target)
    with hardware.using_threads(threads), process_group(device) as group, _training_state(group):
        start = starting_point(configured(TrainingConfig(), settings), group.device)
        first = starting_config(settings, start.fine_tuning)
        corpus = read_corpus(manifest, valid, first, start.training, as_in_0_1=is_from_0_1)
        audio = read_untranscribed(untranscribed, given)
        cache = Path(given.cache_dir).expanduser() if given.cache_dir else path / ".feature-cache"
        run = Run(path, corpus, texts, settings, start, group, cache)
        if not (given.start_from or given.model.streaming) and corpus.hours < SMALL_CORPUS_HOURS:
            logger.info(
                f"For {corpus.hours:.2f} h of speech, a pretrained start such as --from small "
                "makes far fewer errors, above all on new voices."
            )
        is_cascade, folder = cascade.is_wanted(run), ModelFolder(path)
        with folder.locked() if group.is_main else nullcontext():
            if is_cascade or audio:
                folder.refuse_single_run()
                if is_cascade:
                    model = cascade.train_cascade(run, audio, started)
                else:
                    model = read_model(self_train(run, audio, started))
                if group.is_main:
                    folder.save_model(model, corpus.rules(given.target), [folder.model])
            else:
                run.finish(started)
            if group.is_main and not given.cache_dir:
                clear_cache(cache)
    return folder.model


@contextmanager
def _training_state(group: ProcessGroup) -> Iterator[None]:
    """What training needs of the process. All of it is put back for the caller afterwards."""
    with ExitStack() as stack:
        gpus = [group.device] if group.device.type == "cuda" else []
        stack.enter_context(torch.random.fork_rng(gpus))
        stack.enter_context(torch.enable_grad())
        # cuDNN's attention is slow to plan each shape, and gave Whisper gradients that were NaN.
        cuda = torch.backends.cuda
        stack.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
        cuda.enable_cudnn_sdp(False)
        stack.enter_context(group.main_logs())
        yield
