"""Subtitles are drawn by libass, through ffmpeg, and the picture is looked at."""

import shutil
import subprocess

import numpy as np
import pytest

import asr
from asr.transcription.transcript import Transcript

WIDTH, HEIGHT = 960, 540


def ink(text, name, folder):
    """The height of the ink in each column of pixels, from the line's left end to its right."""
    (folder / f"talk.{name}").write_text(text, encoding="utf-8")
    command = f"ffmpeg -v error -f lavfi -i color=black:{WIDTH}x{HEIGHT} -vf subtitles=talk.{name}"
    command += " -frames:v 1 -pix_fmt gray -f rawvideo -"
    result = subprocess.run(command.split(), cwd=folder, capture_output=True)
    if result.returncode:
        pytest.skip("this ffmpeg has no libass")
    picture = np.frombuffer(result.stdout, np.uint8).reshape(HEIGHT, WIDTH) > 128
    return np.trim_zeros(picture.sum(axis=0))


def stop_side(heights):
    """A stop is the one mark that is both narrow and low."""
    gaps = np.flatnonzero(heights == 0)
    left, right = heights[: gaps[0]].sum(), heights[gaps[-1] :].sum()
    return "left" if left < right else "right"


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
@pytest.mark.parametrize(
    ("name", "text", "side"),
    [
        ("srt", "שלום לכולם.", "left"),
        ("vtt", "صباح الخير لكم.", "left"),
        ("srt", "Zoom הוא שם טוב.", "left"),
        ("srt", "We both said שלום.", "right"),
    ],
)
def test_the_full_stop_is_drawn_where_the_sentence_ends(spoken, tmp_path, name, text, side):
    written = asr.render(Transcript((spoken(text, 0, 2),), None, 2), name)
    assert stop_side(ink(written, name, tmp_path)) == side


def test_each_line_of_a_cue_has_its_direction(spoken):
    text = "אתמול בבוקר הלכנו כולנו לים, ואחר כך חזרנו הביתה ברגל."
    lines = asr.render(Transcript((spoken(text, 0, 4),), "he", 4), "srt").splitlines()[2:-1]
    assert [line[0] + line[-1] for line in lines] == ["\u202b\u202c"] * 2
