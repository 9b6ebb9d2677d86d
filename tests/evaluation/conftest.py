from types import SimpleNamespace

import pytest

from asr import AsrError, Segment, Transcript


@pytest.fixture
def scripted_model():
    """Makes a stand-in for a recognizer, from a function of a clip and its language.

    The function gives a text, a transcript or an error.
    """

    def make(write):
        def transcribe_each(clips, language):
            for clip in clips:
                result = write(clip, language)
                if not isinstance(result, Transcript | AsrError):
                    result = Transcript((Segment(0, 1, result, language),), language, 1.0)
                yield result

        return SimpleNamespace(
            model=SimpleNamespace(task="transcribe"),
            folder="scripted",
            knows_language=lambda code: code != "nan",
            transcribe_each=transcribe_each,
        )

    return make
