import os
from operator import eq

import numpy as np
import pytest

import asr
from asr.audio import read_audio
from asr.text.chinese import script_of_text
from asr.transcription.languages import LanguagePrior
from asr.transcription.timestamps import Timing, timed_words
from asr.vad.frames import FRAME_LENGTH
from asr.vad.silero import speech_probabilities
from asr.vad.windows import Window

GERMAN = "Heute Morgen ist der Zug wieder viel zu spät gekommen, und ich habe lange gewartet."
CHINESE = ["我们今天去学校学习。", "这个问题很难，请你再说一次。", "他们的国家有很多发展的机会。"]


@pytest.fixture(scope="module")
def german(say):
    return say(GERMAN, "de")


@pytest.fixture(scope="module")
def chinese(say, join):
    return join([say(text, "cmn-latn-pinyin") for text in CHINESE], 5)[0]


@pytest.mark.parametrize("before", ["silence", "music"])
def test_the_language_comes_from_the_speech(tiny, german, sounds, before):
    result = tiny.transcribe(np.concatenate([sounds[before][: 40 * 16000], german]))
    assert result.language == "de"


def test_each_passage_is_written_in_its_own_language(tiny, german, samples, clips, join):
    recording, spans = join([german, clips[0], clips[1], german])
    segments = tiny.transcribe(recording).segments
    english = [own for own in segments if spans[0][1] < own.start < spans[2][1]]
    assert asr.score([row.text for row in samples[:2]], [own.text for own in english]).rate < 0.25
    assert {own.language for own in english} == {"en"}
    others = [own for own in segments if own not in english]
    assert {own.language for own in others} == {"de"}
    assert sum(own.text.count(" und ") for own in others) == 2


@pytest.mark.parametrize("order", [("en", "de"), ("de", "en")])
def test_a_breath_is_enough_to_part_two_languages(tiny, german, samples, clips, join, order):
    spoken = {"en": clips[2], "de": np.trim_zeros(german)}
    segments = tiny.transcribe(join([spoken[code] for code in order], 0.3)[0]).segments
    assert tuple(dict.fromkeys(own.language for own in segments)) == order
    texts = {code: " ".join(own.text for own in segments if own.language == code) for code in order}
    assert asr.score([samples[2].text], [texts["en"]]).rate < 0.25
    assert " und " in texts["de"]


@pytest.mark.slow
def test_real_sentences_in_quick_turns_keep_their_languages(tiny, corpora, join):
    codes = ["en", "de", "fr", "en", "en", "de", "en", "fr", "de", "en"]
    sentences = []
    for index, code in enumerate(codes):
        paths = sorted((corpora / "common-voice" / code / "clips").iterdir(), key=os.path.getsize)
        samples = read_audio(paths[60 + index])
        spoken = np.flatnonzero(speech_probabilities([samples]) > 0.5) * FRAME_LENGTH
        sentences.append(samples[spoken[0] : spoken[-1] + FRAME_LENGTH])
    recording, spans = join(sentences, 0.3)
    segments = tiny.transcribe(recording).segments
    found = [
        max(segments, key=lambda own: min(own.end, end) - max(own.start, start)).language
        for start, end in spans
    ]
    assert sum(map(eq, found, codes)) >= len(codes) - 1


def test_only_allowed_languages_are_chosen(tiny, german, clips, join):
    result = tiny.transcribe(join([german, clips[0]])[0], languages=["nl", "en"])
    assert {own.language for own in result.segments} <= {"nl", "en"}
    assert result.segments[-1].language == "en"


def test_a_word_alone_follows_its_recording_and_a_sentence_speaks_for_itself():
    tally = LanguagePrior()
    tally.count({"en": 0.0, "ko": -9.0}, 300)
    assert tally.choose({"en": -5.0, "ko": -0.01}, 0.4) == "en"
    assert tally.choose({"en": -5.0, "ko": -0.01}, 3.0) == "ko"


@pytest.mark.parametrize(
    ("language", "script"),
    [("zh-TW", "traditional"), ("zh-Hant", "traditional"), ("zh_CN", "simplified"), ("zh", None)],
)
def test_chinese_comes_in_one_script(tiny, chinese, language, script):
    result = tiny.transcribe(chinese, language=language, word_timestamps=True)
    scripts = set(filter(None, map(script_of_text, result.text)))
    assert len(scripts) == 1
    assert script in (None, *scripts)
    assert all("".join(w.word for w in own.words).strip() == own.text for own in result.segments)


def test_a_letter_of_several_tokens_is_one_whole_word(tiny):
    tokenizer = tiny.model.tokenizer
    tokens = tokenizer.encode("鑫犇 said 饕餮")
    assert len(tokens) > 8
    for count in range(1, len(tokens) + 1):  # The text may also end within a letter.
        starts = np.arange(count) / 10
        timing = Timing(starts, starts + 0.05, starts + 0.1, np.ones(count))
        window = Window.of(np.zeros(32000, np.float32))
        words = timed_words(tokenizer.pieces(tokens[:count]), timing, window)
        assert " 鑫犇 said 饕餮".startswith("".join(word.word for word in words))
    assert [word.word.strip() for word in words] == ["鑫", "犇", "said", "饕", "餮"]
    assert all(word.end - word.start > 0.05 for word in words)


def test_a_model_of_one_language_takes_no_list(tiny_model, clips):
    with pytest.raises(asr.AsrError, match="cannot tell languages apart"):
        asr.load(tiny_model).transcribe(clips[0], languages=["de", "en"])
