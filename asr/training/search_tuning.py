"""A trained model's n-gram, and the weights of its search, chosen on the validation rows."""

import hashlib
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace

from asr.corpus.texts import Text
from asr.distributed import ProcessGroup
from asr.families.base import SpeechModel
from asr.text.characters import canonical
from asr.text.ngram import NgramModel
from asr.training.config import TrainingConfig
from asr.training.data import Corpus
from asr.training.progress import as_loss
from asr.training.validation import ValidationSet, encode, generate, judge
from asr.transcription.options import resolve_options

logger = logging.getLogger(__name__)

WEIGHTS = ("ctc_weight", "lm_weight", "insertion_bonus")
# The values that each may take. The bonus makes up for this share of the n-gram's mean cost.
CTC_WEIGHTS, LM_WEIGHTS, BONUS_SHARES = (
    (0, 0.2, 0.4, 0.7, 1),
    (0, 0.1, 0.2, 0.35, 0.5, 0.7, 1),
    (0, 0.5, 1, 1.5, 2),
)
FIRST_GUESS = 3, 4, 1  # Their indices
# A few rows favour some weights by chance, so a move must gain this share of the score, divided by
# the root of their hours.
LEAST_GAIN = 0.002
VALIDATION_SECONDS = 900  # More would cost time and change no choice.

# Letters need a longer context than Chinese characters do.
LETTERS_ORDER, CHARACTERS_ORDER, MOST_LETTERS = 8, 4, 500
# More text than this is sampled, which keeps the n-gram below about 100 MB.
MOST_CHARACTERS = 5_000_000

Point = tuple[int, ...]


def sentences(corpus: Corpus, texts: Sequence[Text], config: TrainingConfig) -> list[str]:
    """The n-gram's. One that validates is left out of the texts, or it would weigh too much."""
    held_out = {canonical(config.target_of(row)) for row in corpus.valid}
    rules = corpus.rules(config.target)
    extra = (rules.apply(getattr(text, config.target)) for text in texts)
    found = [canonical(config.target_of(row)) for row in corpus.transcribed]
    found += [sentence for sentence in extra if sentence and sentence not in held_out]
    return found[:: 1 + sum(map(len, found)) // MOST_CHARACTERS]


def digest(sentences: Sequence[str], steps: int) -> str:
    return hashlib.blake2b(ascii((sentences, steps)).encode(), digest_size=16).hexdigest()


def tune(
    model: SpeechModel,
    sentences: Sequence[str],
    valid: ValidationSet,
    group: ProcessGroup,
    deadline: float,
) -> tuple[SpeechModel, dict[str, float]]:
    """The model with its n-gram and weights, and its scores. They climb a grid while they gain."""
    seconds = sum(row.duration or 0 for row in valid.utterances)
    valid = replace(valid, utterances=valid.utterances[:: 1 + int(seconds // VALIDATION_SECONDS)])
    spelled = [canonical(model.tokenizer.spell(sentence)) for sentence in sentences]
    order = LETTERS_ORDER if model.network.vocabulary_size <= MOST_LETTERS else CHARACTERS_ORDER
    ngram = NgramModel.estimate(filter(None, spelled), order)
    cost = math.log(
        ngram.perplexity(canonical(valid.config.target_of(r)) for r in valid.utterances)
    )
    model = replace(model, language_model=ngram, tuned_search={})
    batches = list(encode(model, valid, group))
    is_joint = model.network.decoder is not None and model.ctc_writes(model.task)
    ctc_weights = (
        CTC_WEIGHTS if is_joint else (model.search_defaults(model.task).get("ctc_weight", 0),)
    )
    axes = ctc_weights, LM_WEIGHTS, BONUS_SHARES
    scores: dict[tuple[float, ...], dict[str, float]] = {}

    def weights_at(point: Point) -> dict[str, float]:
        ctc, lm, bonus = (float(axis[index]) for axis, index in zip(axes, point, strict=True))
        return dict(zip(WEIGHTS, (ctc, lm, round(lm * bonus * cost, 3)), strict=True))

    def scores_at(point: Point) -> dict[str, float]:
        weights = weights_at(point)
        if (key := tuple(weights.values())) not in scores:
            texts = generate(batches, resolve_options(model, weights))
            scores[key] = judge(texts, valid, group).scores
            logger.debug(f"{weights}: {scores[key]}")
        return scores[key]

    def loss_at(point: Point) -> float:
        return as_loss(scores_at(point), str(valid.config.metric))

    least_gain = LEAST_GAIN / math.sqrt(min(seconds, VALIDATION_SECONDS) / 3600)
    best = tuple(min(index, len(axis) - 1) for index, axis in zip(FIRST_GUESS, axes, strict=True))
    waiting = _neighbours(best, axes)
    while waiting and not any(group.all_gather(time.monotonic() > deadline)):
        if loss_at(point := waiting.pop()) < loss_at(best) - least_gain * abs(loss_at(best)):
            best, waiting = point, _neighbours(point, axes)
    weights = weights_at(best)
    kept = ngram if weights["lm_weight"] else None
    return replace(model, language_model=kept, tuned_search=weights), scores_at(best)


def _neighbours(point: Point, axes: Sequence[Sequence[float]]) -> list[Point]:
    """A step along each axis and, tried last, the search with no n-gram."""
    steps = [
        (*point[:axis], index, *point[axis + 1 :])
        for axis in reversed(range(len(axes)))
        for index in (point[axis] - 1, point[axis] + 1)
        if 0 <= index < len(axes[axis])
    ]
    return [(point[0], 0, point[2]), *steps]
