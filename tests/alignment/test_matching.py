"""The comparison of two texts, with a made-up recognizer in position of sound."""

import random
import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr.alignment.aligner import Plan
from asr.alignment.coarse import align_coarsely
from asr.alignment.first_pass import FirstPass
from asr.alignment.forced import AlignedPiece
from asr.alignment.matching import MARGIN, band, compare
from asr.alignment.text import Text, folded
from asr.text.characters import CharacterTokenizer
from asr.text.words import split_words
from asr.transcription.transcript import Segment, Transcript, Word
from asr.vad.frames import frames_in

LETTERS = string.ascii_lowercase


def made_up(count, seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices(LETTERS, k=rng.randint(2, 8))) for _ in range(10 * count)]
    return [" ".join(words[first : first + 10]) for first in range(0, len(words), 10)]


def recognize(lines):
    segments, time = [], 0.5
    for line in lines:
        words = []
        for word in split_words(" " + line):
            words.append(Word(word, time, time := time + 0.06 * len(word) + 0.1, 0.9))
        segments.append(Segment(words[0].start, time, line, "en", tuple(words)))
        time += 0.6
    speech = np.zeros(frames_in(time) + 1, np.float32)
    for segment in segments:
        speech[frames_in(segment.start) : frames_in(segment.end)] = 1
    return FirstPass.of(Transcript(tuple(segments), "en", time), speech)


def aligned(lines, first_pass, joint="\n"):
    text = Text.of(joint.join(lines))
    coarse = align_coarsely(text, first_pass, compare(text, first_pass))
    read = (word for passage in coarse.passages for word in passage.words)
    words = [Word(text.words[word], *coarse.times[word].round(3), 0) for word in read]
    plan = Plan(text, first_pass, coarse, [], is_in_doubt=False)
    return plan.transcript([AlignedPiece(words, None)])


def misheard(line, share, rng):
    return "".join(rng.choice(LETTERS) if c != " " and rng.random() < share else c for c in line)


def spans(segments):
    return np.array([(segment.start, segment.end) for segment in segments])


@pytest.mark.parametrize("error_rate", [0, 0.2, 0.45])
def test_skipped_and_added_paragraphs_are_found_however_poorly_the_rest_is_heard(error_rate):
    rng, said = random.Random(0), made_up(60, seed=1)
    first_pass = recognize([misheard(line, error_rate, rng) for line in said])
    result = aligned([*said[5:20], *made_up(12, seed=2), *said[20:40], *said[48:]], first_pass)
    recognized = spans(first_pass.transcript.segments)
    assert [s.line for s in result.segments if s.match == "skipped"] == list(range(16, 28))
    read = [segment for segment in result.segments if segment.match != "skipped"]
    assert spans(read) == pytest.approx(np.r_[recognized[5:40], recognized[48:]], abs=0.3)
    added = [(recognized[0, 0], recognized[4, 1]), (recognized[40, 0], recognized[47, 1])]
    assert spans(result.added) == pytest.approx(np.array(added), abs=0.3)


def test_a_chapter_is_found_in_its_book():
    book = made_up(1000, seed=1)
    result = aligned(book, recognize(book[700:720]))
    assert [s.line for s in result.segments if s.match == "matched"] == list(range(701, 721))


def test_each_repeat_of_a_text_gets_its_own_time():
    lines = made_up(4, seed=1) * 40
    first_pass = recognize(lines)
    expected = spans(first_pass.transcript.segments)
    assert spans(aligned(lines, first_pass).segments) == pytest.approx(expected, abs=0.01)


def test_a_line_that_gave_way_to_other_speech_is_not_put_over_it():
    lines, [other] = made_up(9, seed=1), made_up(1, seed=2)
    result = aligned(lines, recognize([*lines[:4], other, *lines[5:]]))
    assert [s.line for s in result.segments if s.match != "matched"] == [5]
    assert result.segments[4].start == result.segments[4].end
    assert [segment.text for segment in result.added] == [other]


def test_a_line_with_other_words_in_it_differs():
    lines = made_up(9, seed=1)
    said = [*lines[:4], misheard(lines[4], 0.4, random.Random(0)), *lines[5:]]
    verdicts = [segment.match for segment in aligned(lines, recognize(said)).segments]
    assert verdicts == ["matched"] * 4 + ["differs"] + ["matched"] * 4


def test_a_skipped_line_of_one_word_takes_no_time():
    lines = made_up(4, seed=1)
    result = aligned([*lines[:2], "Oh.", *lines[2:]], recognize(lines))
    assert [segment.text for segment in result.segments if segment.match == "skipped"] == ["Oh."]


def test_a_skip_within_one_long_line_leaves_the_rest_in_place():
    lines = made_up(200, seed=1)
    result = aligned(lines, recognize([*lines[:90], *lines[95:]]), joint=" ")
    assert [s.text for s in result.segments if s.match == "skipped"] == [" ".join(lines[90:95])]
    assert " ".join(segment.text for segment in result.segments) == " ".join(lines)


@pytest.mark.parametrize("order", [1, -1])
def test_digits_match_the_same_number_in_words(order):
    written, said = ["it cost 365 pounds", "it cost three sixty five pounds"][::order]
    before, after = made_up(2, seed=1)
    result = aligned([before, written, after], recognize([before, said, after]))
    assert [segment.match != "skipped" for segment in result.segments] == [True] * 3
    assert not result.added


def test_traditional_text_matches_a_simplified_recognition_by_character():
    lines = ["這個問題很難。", "後來我們買了車票。", "請問圖書館在哪裡？"]
    result = aligned(lines, recognize(["这个问题很难", "请问图书馆在哪里"]))
    assert [segment.match for segment in result.segments] == ["matched", "skipped", "matched"]
    assert [word.word.strip() for word in result.segments[0].words] == [*"這個問題很", "難。"]


@pytest.mark.parametrize("count", [1, 5, 100])
def test_another_recordings_text_has_no_match(count):
    assert compare(Text.of("\n".join(made_up(count, 1))), recognize(made_up(count, 2))) is None


def test_the_work_grows_with_the_sum_of_the_lengths():
    recognized, written = np.random.default_rng(0).integers(0, 26, (2, 20_000))
    assert np.diff(band(recognized, written)).sum() <= 3 * MARGIN * (len(recognized) + len(written))


@given(st.text("aÉ9 \t\r\n-«»?.「」。日本語カ่ก\u0301\xa0"))
def test_the_words_hold_all_of_the_text_in_order(text):
    assert "".join("".join(Text.of(text).words).split()) == "".join(text.split())


def test_lines_keep_their_numbers():
    text = Text.of("\ufeffOne two\r\n\r\n  - three ?\rfour")
    assert text.words == [" One", " two", " - three ?", " four"]
    assert text.lines.tolist() == [1, 1, 3, 4]


def test_spellings_that_sound_alike_fold_alike():
    assert list(map(folded, ["Café,", "DON’T", "カメラ"])) == ["cafe", "dont", "かめら"]


def test_a_character_model_is_given_the_nearest_letters_that_it_has():
    assert CharacterTokenizer(list(" ACEF车")).spell("Café 42 車!") == "CAFE  车"
