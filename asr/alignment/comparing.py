"""The text against what was heard: their best match, if they belong together at all."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from asr.alignment.hearing import Hearing
from asr.alignment.matching import Match, Scoring, Side, match
from asr.alignment.text import Text

# The price of leaving the text or coming back to it is the sum of one for the place in the text
# and one for the place in the speech. A letter that agrees earns about 2.
AT_LINE_BREAK, AT_STOP, AT_GIVEN_WORD = 3.0, 6.0, 9.0
AT_PAUSE, AT_HEARD_WORD, IN_HEARD_WORD = 1.0, 3.0, 5.0
PAUSE_SECONDS = 0.3

# A recognizer whose accuracy is not fair enough is forgiven more, and so the edges of a skip are
# found less sharply.
FAIR_ENOUGH = 0.85
FAIR = Scoring(accuracy=0.7, gap_cost=2.7)
POOR = Scoring(accuracy=0.4, gap_cost=1.5)

# The two belong together if this share of the letters of the shorter one agree, counting
# no fewer than so many. A mere word or two can be found in any long text.
SURE_AGREEMENT, TELLING_LETTERS = 0.75, 40
# Or if this share more agree than by chance, beyond the luck of a short text in a long search.
LEAST_LEAD, LUCK = 0.1, 0.8
# Chance is how well the text does when runs of this many letters are put in reverse order.
# That varies much for a short text, which therefore has several tries.
SHUFFLED_LETTERS, SHORT_TEXT_LETTERS = (12, 5, 3, 2, 1), 1000


def compare(text: Text, hearing: Hearing) -> Match | None:
    """None if the text is not of this speech."""
    heard, given = _heard_side(hearing), _given_side(text)
    # Wild letters are no evidence either way.
    shorter, longer = sorted(int((~side.letters.wild).sum()) for side in (heard, given))
    scoring, best = FAIR, match(heard, given, FAIR)
    if best.accuracy < FAIR_ENOUGH:
        scoring, best = POOR, match(heard, given, POOR)
    if not len(best.runs):
        return None
    if best.hit_count >= SURE_AGREEMENT * max(shorter, min(longer, TELLING_LETTERS)) or not shorter:
        return best
    chance = max(match(heard, shuffled, scoring).hit_count for shuffled in _shuffles(given))
    luck = LUCK * math.sqrt(shorter * math.log1p(longer / max(1, shorter)))
    return best if best.hit_count - chance > LEAST_LEAD * shorter + luck else None


def take_on_trust(text: Text, hearing: Hearing) -> Match:
    """The best match in which all of the text is all of the speech."""
    never = np.full(len(text.letters) + 1, np.inf)
    return match(_heard_side(hearing), Side(text.letters, never), POOR)


def _shuffles(given: Side) -> Iterator[Side]:
    codes = given.letters.codes
    for length in SHUFFLED_LETTERS if len(codes) <= SHORT_TEXT_LETTERS else SHUFFLED_LETTERS[:1]:
        parts = np.array_split(codes, max(8, len(codes) // length))
        yield replace(given, letters=replace(given.letters, codes=np.concatenate(parts[::-1])))


def _given_side(text: Text) -> Side:
    between = np.select([text.line_breaks, text.stops], [AT_LINE_BREAK, AT_STOP], AT_GIVEN_WORD)
    prices = np.full(len(text.letters) + 1, np.inf)
    np.minimum.at(prices, text.letters.offsets, between)
    prices[[0, -1]] = 0
    return Side(text.letters, prices)


def _heard_side(hearing: Hearing) -> Side:
    prices = np.full(len(hearing.letters) + 1, IN_HEARD_WORD)
    prices[hearing.letters.offsets] = AT_HEARD_WORD
    prices[np.diff(hearing.pauses)[:, 0] >= PAUSE_SECONDS] = AT_PAUSE
    prices[[0, -1]] = 0
    return Side(hearing.letters, prices)
