import json
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asr.corpus.manifest import sift
from asr.corpus.readers.detection import find_corpus
from asr.corpus.readers.options import ReadOptions
from asr.errors import AsrError


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(files, *recordings):
    """The readers never open audio, so recordings can be empty."""
    for name, content in (dict.fromkeys(recordings, "") | files).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read(source=".", **options):
    return sift(find_corpus(Path(source), ReadOptions(**options)).entries)


def pairs(source=".", **options):
    utterances, problems = read(source, **options)
    assert problems == []
    return [(Path(os.path.relpath(row.audio_filepath)).as_posix(), row.text) for row in utterances]


@pytest.mark.parametrize(
    "table",
    [
        'audio,text\na.wav,"yes, é"\nb.wav,no\n',
        "\ufeffAudio;Text\r\na.wav;yes, é\r\n;\r\n\r\nb.wav;no\r\n",
        "Field notes, June;;\n;;\n;File Name;Transcription\n;a.wav;yes, é\n;b.wav;no",
        'sep=;\n"Text";"Audio"\n"yes, é";"a.wav"\n"no";"b.wav"\n',
        "audio\ttext\ra.wav\tyes, é\rb.wav\tno\r",
        ' audio , text \n a.wav , "yes, é"\n b.wav , no \n',
        "audio|text\na|yes, é\naudio|text\nB.WAV|no\n",
        "audio;text\nC:\\Users\\me\\a.wav;yes, é\n/home/me/b.mp3;no\n",
    ],
)
def test_a_spreadsheet_gives_the_same_rows_however_it_was_saved(table):
    make({"t.csv": table}, "a.wav", "b.wav")
    assert pairs("t.csv") == [("a.wav", "yes, é"), ("b.wav", "no")]


def test_cells_that_look_like_numbers_or_nothing_are_kept_as_written():
    make({"t.csv": "id,audio,text,lang\n01,a,null,nan\n02,a,NA,nan\n03,a,007,nan\n"}, "a.wav")
    assert [(row.id, row.text, row.language) for row in read("t.csv")[0]] == [
        ("01", "null", "nan"),
        ("02", "NA", "nan"),
        ("03", "007", "nan"),
    ]


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_stray_quotation_mark_swallows_no_row_and_a_quoted_cell_may_span_lines(delimiter):
    table = 'audio,text\na,"Open\nb,shut"\nc,"one\ntwo ""2"""\nd,"Go" he said\n'
    make({"t.txt": table.replace(",", delimiter)}, "a.wav", "b.wav", "c.wav", "d.wav")
    texts = [text for _, text in pairs("t.txt")]
    assert texts == ['"Open', 'shut"', 'one\ntwo "2"', '"Go" he said']


def test_an_unquoted_separator_in_the_text_is_a_problem_and_not_a_shorter_text():
    make({"t.csv": "audio,text\n\na.wav,yes, please\n"}, "a.wav")
    assert str(read("t.csv")[1][0]).startswith("t.csv:3: has 3 cells for 2 columns")


def test_a_legacy_encoding_is_refused_until_it_is_named():
    make({"t.csv": "audio,text\na.wav,台語\n".encode("big5")}, "a.wav")
    with pytest.raises(AsrError, match=r"t\.csv: not UTF-8.*--encoding"):
        read("t.csv")
    assert pairs("t.csv", encoding="big5") == [("a.wav", "台語")]


def test_columns_with_other_names_are_listed_and_can_be_chosen():
    make({"t.tsv": "Words\naudio\than\ttailo\na.wav\t跪\tkuī\n"}, "a.wav")
    with pytest.raises(AsrError, match=r"'audio', 'han', 'tailo'.*--column text=NAME"):
        read("t.tsv")
    [row], _ = read("t.tsv", columns={"text": "Tailo", "translation": "han"})
    assert (row.text, row.translation) == ("kuī", "跪")
    with pytest.raises(AsrError, match="holds the speaker"):
        read("t.tsv", columns={"text": "tailo", "speaker": "who"})


def test_two_columns_of_one_name_are_refused():
    make({"t.csv": "audio,text,Text\na.wav,x,y\n"})
    with pytest.raises(AsrError, match="more than one column"):
        read("t.csv")


def test_a_table_without_a_header_is_read_by_column_number():
    make({"metadata.csv": 'a|"1," he said|"One," he said\n'}, "wavs/a.wav")
    assert pairs(columns={"audio": "1", "text": "3"}) == [("wavs/a.wav", '"One," he said')]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("start;end", "61.5;63"),
        ("Start Time;End Time", "00:01:01,500;1:03"),
        ("Start (ms);End (ms)", "61500;63000"),
        ("offset;duration", "61,5;1,5"),
        ("Begin Time - ss.msec;End Time - ss.msec;Duration - ss.msec", "61.5;63.0;1.5"),
        ("Begin Time - hh:mm:ss.ms;End Time - hh:mm:ss.ms", "00:01:01.500;00:01:03.000"),
        ("Begin Time - msec;End Time - msec", "61500;63000"),
        ("tmin;tmax", "61.5;63"),
        ("start;finish", "61.5;63"),
        ("begin;stop", "6.15E+01;６３"),
    ],
)
def test_times_are_read_in_any_usual_spelling(header, cells):
    make({"t.csv": f"audio;text;{header}\na.wav;x;{cells}\na.wav;x;soon;1\n"}, "a.wav")
    [row], [problem] = read("t.csv")
    assert (row.offset, row.duration) == (61.5, 1.5)
    assert "'soon'" in problem.detail


def test_half_of_a_span_is_not_completed_by_guessing():
    make({"t.csv": "audio,text,start,end\na,x,,9\na,x,9,\na,x,,\n"}, "a.wav")
    [whole], problems = read("t.csv")
    assert (whole.duration, [problem.origin for problem in problems]) == (
        None,
        ["t.csv:2", "t.csv:3"],
    )


@pytest.mark.parametrize(
    "table",
    [
        'client_id\tpath\tsentence\ns\ta.mp3\t"""Go,"" he said"\n',
        '"client_id"\t"path"\t"sentence"\n"s"\t"a.mp3"\t"""Go,"" he said"\n',
    ],
)
def test_common_voice_cells_that_were_quoted_are_unquoted(table):
    make({"validated.tsv": table}, "clips/a.mp3")
    assert pairs() == [("clips/a.mp3", '"Go," he said')]


def test_a_recording_is_never_taken_from_another_folder_or_guessed_among_several():
    make({"t.csv": "audio,text\nann/1.wav,x\ncy/1.wav,y\n1.wav,z\n"}, "ann/1.opus", "bo/1.wav")
    (found, missing), [ambiguous] = read("t.csv")
    assert found.audio_filepath.endswith("1.opus")
    assert not Path(missing.audio_filepath).exists()
    assert "could be ann/1.opus or bo/1.wav" in ambiguous.detail


def test_audio_may_be_elsewhere_and_named_in_another_unicode_form():
    make({"sheets/t.csv": "audio,text\n\u00e9.wav,x\n"}, "sound/e\u0301.wav")
    [row], _ = read("sheets/t.csv", audio_dir=Path("sound"))
    assert Path(row.audio_filepath).exists()


def test_common_voice_is_read_by_column_name_with_its_quotation_marks():
    table = 'sentence\tlocale\tpath\tclient_id\n"Open\tnan\ta.mp3\ts1\n"Whole"\tnan\tb.mp3\ts2\n'
    make({"validated.tsv": table, "other.tsv": table}, "clips/a.mp3", "clips/b.mp3")
    assert pairs() == [("clips/a.mp3", '"Open'), ("clips/b.mp3", '"Whole"')]
    assert [(row.speaker, row.language) for row in read()[0]] == [("s1", "nan"), ("s2", "nan")]


def test_a_hugging_face_audio_folder_may_have_csv_or_json_metadata():
    files = {
        "x/metadata.csv": "file_name,transcription\ndata/a.wav,one\n",
        "y/metadata.jsonl": json.dumps({"file_name": "b.wav", "sentence": 0}),
    }
    make(files, "x/data/a.wav", "y/b.wav")
    assert pairs() == [("x/data/a.wav", "one"), ("y/b.wav", "0")]


def test_kaldi_segments_keep_their_place_in_the_recording():
    files = {
        "data/train/wav.scp": "r1 audio/r 1.wav\n",
        "data/train/segments": "u1 r1 0.5 2.0\nu2\tr1\t3 -1\nu3 r1 5 4\nu4 r9 0 1\nu5 r1 0 1\n",
        "data/train/text": "u2 two\r\nu1 one  word\r\nu3 x\r\nu4 x\r\nu6 x\r\n",
        "data/train/utt2spk": "u1 ann\nu2 bo\n",
    }
    make(files, "audio/r 1.wav")
    utterances, problems = read("data/train")
    assert [(row.id, row.offset, row.duration, row.speaker) for row in utterances] == [
        ("u2", 3, None, "bo"),
        ("u1", 0.5, 1.5, "ann"),
    ]
    assert Path(utterances[0].audio_filepath).samefile("audio/r 1.wav")
    origins = [Path(problem.origin).name for problem in problems]
    assert origins == ["text:3", "text:4", "text:5", "segments:5"]


def test_a_kaldi_command_is_never_run_but_a_plain_conversion_is_read_directly():
    commands = [
        "flac -c -d -s a.flac",
        "sox a.flac -r 16000 -t wav -",
        "touch ran; cat a.flac",
        "sox a.flac -t wav - speed 0.9",
        "sph2pipe -f wav -p -c 2 a.flac",
    ]
    sources = "".join(f"u{index} {command} |\n" for index, command in enumerate(commands))
    make({"wav.scp": sources, "text": "u0 x\nu1 x\nu2 x\nu3 x\nu4 x\n"}, "a.flac")
    utterances, problems = read()
    assert [Path(row.audio_filepath).name for row in utterances] == ["a.flac"] * 3
    assert [row.channel for row in utterances] == [None, None, 1]
    assert [problem.cause for problem in problems] == ["shell command"] * 2
    assert not Path("ran").exists()


def test_librispeech_audio_is_found_whatever_its_extension():
    make({"19/8/19-8.trans.txt": "19-8-0 A B\n19-8-1 C\n"}, "19/8/19-8-0.flac", "19/8/19-8-1.opus")
    assert pairs() == [("19/8/19-8-0.flac", "A B"), ("19/8/19-8-1.opus", "C")]
    assert {row.speaker for row in read()[0]} == {"19"}


def test_aishell_loses_its_word_spaces_and_its_untranscribed_audio():
    transcript = {"transcript/aishell_transcript_v0.8.txt": "A1 你好  世界 \nB1 再 见\n"}
    make(transcript, "wav/train/S1/A1.wav", "wav/train/S1/A2.wav", "wav/test/S2/B1.wav")
    assert pairs() == [("wav/train/S1/A1.wav", "你好世界"), ("wav/test/S2/B1.wav", "再见")]
    assert [(row.id, row.speaker) for row in read("wav/test")[0]] == [("B1", "S2")]


def test_each_recording_takes_the_text_file_beside_it():
    texts = {"x/a.TXT": "\ufeffone\r\ntwo\r\n", "y/a.wav.txt": "three", "b.1.lab": "four"}
    strays = {"README.txt": "About", "lost.txt": "five", "old.txt": b"\xe9"}
    make(
        texts | strays, "x/a.mp3", "x/a.wav", "x/._a.wav", "y/a.wav", "b.1.wav", "c.wav", "old.wav"
    )
    utterances, problems = read()
    assert [(row.id, Path(row.audio_filepath).suffix, row.text) for row in utterances] == [
        ("b.1", ".wav", "four"),
        ("x/a", ".wav", "one two"),
        ("y/a", ".wav", "three"),
    ]
    causes = [problem.cause for problem in problems]
    assert causes == ["no text file", "unreadable text", "missing audio"]


@pytest.mark.parametrize(
    ("text", "audio"),
    [
        ("transcriptions/{}.words", "wavs/{}.wav"),
        ("txt/{}.txt", "audio/16k/{}.flac"),
        ("{}.txt", "wav/{}.wav"),
        ("{}.mb.cleaned", "{}.opus"),
        ("Text/{}.wav.TRN", "Sound/{}.WAV"),
        ("orth/{}", "{}.wav"),
    ],
)
def test_texts_are_found_in_a_parallel_folder_or_under_another_extension(text, audio):
    names = ["ann/1", "ann/1.2", "bo/1"]
    make({text.format(name): f"by {name}" for name in names}, *map(audio.format, names))
    assert pairs() == [
        (audio.format(name), f"by {name}") for name in sorted(names, key=audio.format)
    ]
    assert {row.id for row in read()[0]} == set(names)


def test_word_times_markup_and_data_are_not_taken_for_transcripts():
    others = {"times/a.words": "e 27 39\nso 39 100", "a.wrd": "0.1 0.5 so", "a.f0": "101.5\n99"}
    others |= {"a.pfsx": "<?xml ?>", "a.npy": b"\x93NUM\0", "a.json": '{"a": 1}', "a.md5": "ab"}
    make(others, "wavs/a.wav")
    assert read()[0] == []
    make({"said/a.words": "e so"})
    assert pairs() == [("wavs/a.wav", "e so")]


def test_several_kinds_of_text_are_listed_for_the_user_to_choose_from():
    make({"c/a.mb": "wa", "c/a.fr": "oui", "c/gloss/a.mb": "yes"}, "c/a.wav")
    with pytest.raises(AsrError, match=r"\*\.fr, \*\.mb, gloss/\*\.mb.*--transcripts"):
        read("c")
    for choice in ("gloss", "gloss/", "gloss/*.mb", "c/gloss", f"{Path.cwd()}/c/gloss"):
        assert pairs("c", transcripts=choice) == [("c/a.wav", "yes")]
    [row], problems = read("c", transcripts="*.mb", translations=".fr")
    assert (row.text, row.translation, problems) == ("wa", "oui", [])
    with pytest.raises(AsrError, match=r"nothing in \.de .* there are \*\.fr"):
        read("c", transcripts=".de")


def test_folders_that_say_what_they_hold_need_no_choice():
    make({"transcriptions/a.w": "wa", "translations/a.w": "oui", "gloss/a.w": "yes"}, "wav/a.wav")
    [row], _ = read()
    assert (row.text, row.translation) == ("wa", "oui")


def test_a_text_never_goes_to_another_speakers_recording_of_the_same_name():
    texts = {"txt/ann/1.txt": "a", "txt/ann/2.txt": "b", "txt/bo/3.txt": "c"}
    make(texts, "wav/ann/2.wav", "wav/bo/1.wav", "wav/bo/3.wav")
    utterances, problems = read()
    assert [row.text for row in utterances] == ["b", "c"]
    assert [problem.cause for problem in problems] == ["no text file", "missing audio"]


def test_a_text_that_fits_two_recordings_goes_to_neither():
    make({"txt/1.txt": "a", "txt/2.txt": "b"}, "x/1.wav", "y/1.wav", "y/2.wav")
    utterances, problems = read()
    assert [row.text for row in utterances] == ["b"]
    assert "x/1.wav and y/1.wav have one name" in problems[-1].detail


def test_a_folder_is_read_by_its_one_table_but_not_by_one_of_several():
    make({"a.csv": "audio,text\na.wav,x\n", "earlier.jsonl": ""}, "a.wav")
    assert pairs() == [("a.wav", "x")]
    make({"b.csv": ""})
    with pytest.raises(AsrError, match=r"a\.csv, b\.csv"):
        read()


def test_a_manifest_finds_audio_that_has_moved():
    make({"m.json": '{"audio_filepath": "/old/disk/a.wav", "text": "x"}'}, "new/a.wav")
    assert pairs("m.json", audio_dir=Path("new")) == [("new/a.wav", "x")]


@pytest.mark.skipif("ASR_CORPORA" not in os.environ, reason="ASR_CORPORA is not set")
@pytest.mark.parametrize("name", ["librispeech", "common-voice"])
def test_every_recording_of_a_real_corpus_gets_its_row(name):
    folder = Path(os.environ["ASR_CORPORA"], name).resolve()
    recordings = {path for path in folder.rglob("*") if path.suffix in (".mp3", ".flac", ".opus")}
    assert {Path(row.audio_filepath) for row in read(folder)[0]} == recordings != set()


def record(name, channels=1, seconds=5):
    soundfile.write(name, np.zeros((8000 * seconds, channels)), 8000)


def test_a_chosen_column_is_in_milliseconds_only_if_it_says_so():
    make({"t.csv": "audio,text,Von - ss.msec,Bis (ms)\na.wav,x,1.5,2500\n"}, "a.wav")
    [row], _ = read("t.csv", columns={"start": "Von - ss.msec", "end": "Bis (ms)"})
    assert (row.offset, row.duration) == (1.5, 1)


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("von,bis", "0.5,2", "1,3"),
        ("von,bis", "500,2000", "1000,3000"),
        ("start,bis", "0.5,2", "1,3"),
        ("start,len", "3,1", "1,3"),
        ("von,end", "0.5,2", "1,3"),
        ("start_sample,end_sample", "8000,16000", "0,8000"),
    ],
)
def test_times_under_unknown_names_are_refused_even_with_one_row_a_recording(header, first, second):
    make({"t.csv": f"audio,text,{header}\na.wav,x,{first}\nb.wav,y,{second}\n"})
    record("a.wav"), record("b.wav")
    with pytest.raises(AsrError, match="--column start=NAME"):
        read("t.csv")
    assert len(read("t.csv", columns={"start": "", "end": ""})[0]) == 2


@pytest.mark.parametrize(
    ("header", "cells"),
    [("up_votes,down_votes", "0,2"), ("age,year", "30,1990"), ("take,duration", "1,5.0")],
)
def test_other_numbers_are_not_taken_for_times(header, cells):
    make({"t.csv": f"audio,text,{header}\na.wav,x,{cells}\n"})
    record("a.wav")
    assert pairs("t.csv") == [("a.wav", "x")]


@pytest.mark.parametrize(
    "cells", ["Well, the train was late,", "Well,the train was late,", "Well, the train was late"]
)
def test_text_that_runs_on_into_an_unused_column_is_a_bad_row(cells):
    make({"t.csv": f"audio,text,notes\na.flac,{cells}\nb.flac,Yes,loud\n"}, "a.flac", "b.flac")
    [row], [problem] = read("t.csv")
    assert (row.text, problem.origin) == ("Yes", "t.csv:2")


def test_a_separator_at_the_end_of_every_row_is_harmless():
    make({"t.csv": "audio,text,notes\na.wav,x,loud,\nb.wav,y,,\n"}, "a.wav", "b.wav")
    assert pairs("t.csv") == [("a.wav", "x"), ("b.wav", "y")]


def test_a_key_that_the_first_json_row_lacks_is_still_read():
    lines = ['{"file_name": "a", "text": "x"}', '{"file_name": "a", "text": "y", "speaker": "bo"}']
    make({"metadata.jsonl": "\n".join([*lines, "[" * 100_000])}, "a.wav")
    utterances, [problem] = read()
    assert [row.speaker for row in utterances] == [None, "bo"]
    assert "nested too deeply" in problem.detail


@pytest.mark.parametrize("labels", ["0 1", "1 2", "A B", "Left right", "0.0 1.0"])
def test_a_tables_channels_are_understood_however_they_are_counted(labels):
    make({"t.csv": "audio,text,channel\n" + "".join(f"a,x,{n}\n" for n in labels.split())})
    record("a.wav", channels=2)
    assert [row.channel for row in read("t.csv")[0]] == [0, 1]


def test_a_channel_that_could_be_either_is_refused_unless_the_recording_is_mono():
    make({"t.csv": "audio,text,channel\na,x,1\n", "u.csv": "audio,text,channel\na,x,agent\n"})
    record("a.wav", channels=2)
    with pytest.raises(AsrError, match="--first-channel"):
        read("t.csv")
    with pytest.raises(AsrError, match=r"'agent'.*--column channel="):
        read("u.csv")
    assert [read("t.csv", first_channel=n)[0][0].channel for n in (0, 1)] == [1, 0]
    record("a.wav")
    assert [read(name)[0][0].channel for name in ("t.csv", "u.csv")] == [None, None]


@pytest.mark.parametrize(
    ("files", "channels"),
    [
        ({"segments": "u r1 0 1 0\nv r1 0 1 1\n"}, [0, 1]),
        ({"reco2file_and_channel": "r1 call A\nr2 call B\n"}, [0, 1]),
        ({"reco2file_and_channel": "r1 call 1\nr2 call 2\n"}, [0, 1]),
        ({"wav.scp": "r1 sox a.wav -t wav - remix 2 |\nr2 sph2pipe -c 1 a.wav |\n"}, [1, 0]),
        (
            {
                "wav.scp": "r1 sox a.wav -c 1 -t wav - |\nr2 mono.wav\n",
                "reco2file_and_channel": "r1 call A\nr2 call B\n",
            },
            [None, None],
        ),
    ],
)
def test_each_of_kaldis_ways_to_name_a_channel_is_honoured(files, channels):
    usual = {"wav.scp": "r1 a.wav\nr2 a.wav\n", "segments": "u r1 0 1\nv r2 0 1\n"}
    make({"text": "u x\nv y\n", **usual, **files})
    record("a.wav", channels=2), record("mono.wav")
    assert [row.channel for row in read()[0]] == channels


def test_any_recording_counts_in_a_folder_and_other_files_are_counted(caplog):
    caplog.set_level("INFO", "asr")
    names = ["a.m4b", "b.m2ts", "c.mxf", "d.ac3", "e.gsm", "f.weba", "g.dat"]
    make({f"{name[0]}.txt": "x" for name in names}, *names, "consent.pdf", "h.dat")
    soundfile.write("g.dat", np.zeros(8000), 8000, format="WAV")
    assert [name for name, _ in pairs()] == names
    assert "passed over 2 other files (.pdf: 1, .dat: 1)" in caplog.text
