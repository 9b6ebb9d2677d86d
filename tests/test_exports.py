import asr


def test_every_public_name_resolves_to_what_it_names():
    assert [getattr(asr, name).__name__ for name in asr.__all__] == asr.__all__
    assert not hasattr(asr, "transcribe")
