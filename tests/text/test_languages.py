from transformers.models.whisper.tokenization_whisper import LANGUAGES

from asr.families.whisper.tokenizer import whisper_code
from asr.text.languages import language_code


def test_each_of_whispers_languages_is_found_by_its_name():
    assert {whisper_code(language_code(name.title())): name for name in LANGUAGES.values()} == (
        LANGUAGES
    )
    assert language_code("zh-TW") == "zh-TW"
