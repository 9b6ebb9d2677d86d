import random
import unicodedata
from dataclasses import replace
from itertools import pairwise

import pytest

from asr.formats import layout
from asr.formats.layout import cues_of
from asr.text.words import split_words
from asr.transcription.transcript import Segment, Transcript, Word

ENGLISH = (
    "When the ferry finally reached the northern island, the passengers who had waited all night "
    "on the open deck gathered their bags and walked slowly into the village, where the baker had "
    "already lit his oven and Mr. Olsen was sweeping the steps of the church, although nobody "
    "expected him to be awake at such an early hour of the morning."
)
CHINESE = (
    "我們今天下午要去台北車站附近的圖書館借幾本關於人工智慧的書，然後再到市場買一些新鮮的蔬菜和水果，"
    "因為媽媽說：「晚上有客人要來我們家裡吃飯」，所以大家都必須在六點以前回到家裡幫忙準備晚餐。"
)
JAPANESE = (
    "今日は天気がとても良かったので私は近くの公園へ散歩に行きましたが、「コンピューター」の授業が"
    "あったことをすっかり忘れていて、ちょっと困ったことになってしまいました。"
)
THAI = "วันนี้อากาศดีมากเราจึงออกไปเดินเล่นที่สวนสาธารณะใกล้บ้านและกินข้าวเที่ยงด้วยกันที่ร้านอาหารริมแม่น้ำ"
KOREAN = "날씨가 좋아서 친구들과 공원에 갔다가 저녁에는 집으로 돌아와 가족과 식사를 했습니다."
HINDI = "आज मौसम बहुत अच्छा था, इसलिए हम सब लोग नदी के किनारे टहलने गए और शाम को घर लौटे।"
ODD = "a " + "Donaudampfschifffahrts" * 5 + " - b\n\n« c » ! 𠮷野家 👨‍👩‍👧 well-known " + "ー" * 30
TEXTS = [ENGLISH, CHINESE, JAPANESE, THAI, KOREAN, HINDI, ODD, "No.", "好", "…"]


def width(line):
    visible = (c for c in line if unicodedata.category(c) not in ("Mn", "Cf"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)


def cues(*segments, duration=1000):
    return cues_of(Transcript(segments, "en", duration))


def lines(*segments):
    return [line for cue in cues(*segments) for line in cue.text.split("\n")]


def random_transcript(seed):
    chance = random.Random(seed)
    segments, time = [], chance.choice([0, 3])
    for _ in range(chance.randint(1, 8)):
        spellings = split_words(chance.choice(TEXTS))
        words = []
        for spelling in spellings[: chance.randint(1, len(spellings))]:
            end = time + chance.choices([0, 0.08, 0.25, 0.6, 9], [4, 20, 60, 10, 1])[0]
            words.append(Word(spelling, time, end, 1))
            time = end + chance.choices([0, 0.3, 1, 4], [80, 10, 3, 1])[0]
        text = "".join(word.word for word in words)
        timed = tuple(words) if chance.random() < 0.8 else ()
        segments.append(Segment(words[0].start, words[-1].end, text, None, timed))
        time += chance.choice([0, 0, 0.5, 60])
    return Transcript(tuple(segments), None, max(segments[-1].end, 1) + chance.choice([0, 5]))


@pytest.mark.parametrize("seed", range(150))
def test_cues_keep_their_limits_and_all_the_text(seed):
    transcript = random_transcript(seed)
    result = cues_of(transcript)
    assert "".join("".join(cue.text for cue in result).split()) == "".join(transcript.text.split())
    assert all(before.end <= after.start for before, after in pairwise(result))
    assert result[0].start >= 0
    assert result[-1].end <= round(transcript.duration * 1000)
    for cue in result:
        assert 0 < cue.end - cue.start <= 7000
        assert cue.text.count("\n") <= 1
        assert all(0 < width(line) <= 42 and line == line.strip() for line in cue.text.split("\n"))


@pytest.mark.parametrize("seed", range(30))
def test_each_word_is_on_the_screen_while_it_is_said(seed, spoken):
    chance = random.Random(seed)
    segments, time = [], 0
    for _ in range(5):
        words = ENGLISH.split()[: chance.randint(1, 60)]
        end = time + len(words) * chance.uniform(0.2, 0.6)
        segments.append(spoken(" ".join(words), time, end))
        time = end + chance.choice([0, 0.3, 5])
    shown = [(cue, word) for cue in cues(*segments) for word in cue.text.split()]
    said = [word for segment in segments for word in segment.words]
    for (cue, text), word in zip(shown, said, strict=True):
        assert text == word.word.strip()
        assert cue.start - 1 <= word.start * 1000 < word.end * 1000 <= cue.end + 1


@pytest.mark.parametrize("timed", [True, False])
def test_a_long_sentence_is_broken_at_clauses_into_even_lines(spoken, timed):
    segment = spoken(ENGLISH, 0, 25)
    segment = segment if timed else replace(segment, words=())
    result = cues(segment)
    assert sum(line.endswith(",") for line in lines(segment)) == ENGLISH.count(",")
    assert not {line.split()[-1] for line in lines(segment)} & {"the", "an", "of", "and", "Mr."}
    for cue in result:
        widths = list(map(width, cue.text.split("\n")))
        assert min(widths) >= max(15, max(widths) / 2)


def test_a_pause_is_where_a_cue_ends(spoken):
    text = " ".join(f"w{number}" for number in range(30))
    assert cues(spoken(text, 0, 9, {"w11": 0.6}))[0].text.endswith("w11")


def test_chinese_is_broken_at_punctuation_and_between_words(spoken):
    result = lines(spoken(CHINESE, 0, 25))
    # The first clause alone is too long for one cue.
    assert all(cue.text[-1] in "，：。" for cue in cues(spoken(CHINESE, 0, 25))[1:])
    for word in ("圖書館", "車站", "智慧", "新鮮", "蔬菜", "客人", "準備"):
        assert any(word in line for line in result)


@pytest.mark.parametrize("text", [CHINESE, JAPANESE], ids=["Chinese", "Japanese"])
def test_no_line_starts_with_a_closing_mark_or_ends_with_an_opening_one(spoken, text):
    for skipped in range(21):
        for line in lines(spoken("山" * skipped + text, 0, 10 + skipped)):
            assert line[0] not in "，、。：」ーっょュ"
            assert line[-1] != "「"


def test_thai_is_broken_between_its_words(spoken):
    result = lines(spoken(THAI, 0, 12))
    assert len(result) > 1
    for word in ("อากาศ", "เดิน", "สาธารณะ", "ใกล้", "บ้าน", "ข้าว", "เที่ยง", "อาหาร"):
        assert any(word in line for line in result)


@pytest.mark.parametrize("text", [KOREAN, HINDI, "well-known and/or " * 12], ids=["ko", "hi", "en"])
def test_a_script_with_spaces_is_broken_only_at_them(spoken, text):
    assert " ".join(lines(spoken(text.strip(), 0, 14))) == text.strip()


def test_a_short_cue_is_held_but_not_over_a_gap_or_past_the_end(spoken):
    first, second = cues(spoken("Yes.", 1, 1.3), spoken("No.", 120, 120.3), duration=120.6)
    assert (first.start, first.end, second.start, second.end) == (1000, 2000, 120_000, 120_600)


def test_no_cue_spans_a_long_pause_inside_a_segment(spoken):
    assert [cue.text for cue in cues(spoken("It was late", 0, 5, {"was": 4}))] == ["It was", "late"]


def test_sentences_share_a_cue_only_if_one_would_flash_by(spoken):
    rest = spoken("That is what I said.", 2, 4)
    assert len(cues(spoken("Quite right.", 0.8, 2), rest)) == 2
    assert [cue.text for cue in cues(spoken("Yes.", 1.7, 2), rest)] == ["Yes. That is what I said."]


def test_the_work_grows_linearly_in_speech_that_never_pauses(spoken, monkeypatch):
    calls = []
    cue_cost = layout._Passage._cue_cost
    monkeypatch.setattr(layout._Passage, "_cue_cost", lambda *a: calls.append(1) or cue_cost(*a))

    def work(count):
        calls.clear()
        cues(*(spoken(ENGLISH, 20 * n, 20 * n + 20) for n in range(count)))
        return len(calls)

    assert work(40) < 4.1 * work(10)


@pytest.mark.parametrize("speaker", ["A", "SPEAKER_00", "陳小姐", "Professor " * 3 + "Longname"])
@pytest.mark.parametrize("text", [ENGLISH, CHINESE, ODD])
def test_a_speakers_name_counts_in_the_width_of_a_cue(spoken, speaker, text):
    transcript = Transcript((spoken(text, 0, 25, speaker=speaker),), "en", 25)
    texts = [cue.text for cue in cues_of(transcript, labelled=True)]
    assert all(each.startswith(f"{speaker}:") and each.count("\n") < 2 for each in texts)
    assert max(width(line) for each in texts for line in each.split("\n")) <= 42
    assert "".join("".join(texts).replace(f"{speaker}:", "").split()) == "".join(text.split())


def test_quick_turns_never_share_a_cue(spoken):
    turns = [spoken("No.", n / 2, n / 2 + 0.4, speaker="AB"[n % 2]) for n in range(6)]
    shown = cues(*turns)
    assert [(cue.speaker, cue.text) for cue in shown] == [(turn.speaker, "No.") for turn in turns]
    assert all(before.end <= after.start for before, after in pairwise(shown))
