import random
import re
import shutil
import subprocess

import pytest

import asr

pytestmark = pytest.mark.skipif(not shutil.which("sctk"), reason="sctk is not installed")

WORDS = ["a", "A", "b", "c", "d", "e", "é", "É"]


def assert_counts_equal_sclites(reference, hypothesis):
    command = ["sctk", "sclite", "-r", reference, reference.suffix[1:]]
    command += ["-h", hypothesis, hypothesis.suffix[1:], "-i", "wsj", "-o", "pralign", "stdout"]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    theirs = re.findall(rb"Scores: \(#C #S #D #I\) (\d+) (\d+) (\d+) (\d+)", output)

    scorecard = asr.score_files(
        reference, hypothesis, metrics="wer", normalize="none", costs="sclite"
    )
    ours = scorecard.scores["wer"].statistics.tolist()
    assert sorted(ours) == sorted([int(count) for count in row] for row in theirs)


@pytest.mark.parametrize("names", [("ref.trn", "hyp.trn"), ("ref.stm", "hyp.ctm")])
def test_nists_own_test_data(corpora, names):
    assert_counts_equal_sclites(*(corpora / "sclite" / name for name in names))


def test_random_transcripts(tmp_path):
    generator = random.Random(0)
    files = tmp_path / "ref.trn", tmp_path / "hyp.trn"
    for file in files:
        texts = (
            " ".join(generator.choices(WORDS, k=generator.randrange(25))) for _ in range(2_000)
        )
        file.write_text("".join(f"{text} (abc{n:05})\n" for n, text in enumerate(texts)), "utf-8")
    assert_counts_equal_sclites(*files)


def test_random_timed_words_in_gaps_on_edges_and_in_ignored_segments(tmp_path):
    generator = random.Random(0)
    stm, ctm = [], []
    for channel in (f"file{number:02} {side}" for number in range(30) for side in "AB"):
        end = 0.0
        for _ in range(8):
            start = end + generator.choice([0, 0, 0.7])
            end = start + generator.randint(5, 30) / 10
            text = " ".join(generator.choices(WORDS, k=generator.randrange(6)))
            if generator.random() < 0.2:
                text = "IGNORE_TIME_SEGMENT_IN_SCORING"
            stm.append(f"{channel} speaker {start:.1f} {end:.1f} <o,f0> {text}\n")
        time = 0.0
        while time < end + 1:
            duration = generator.choice([0.2, 0.4, 0.6, 1.4])
            ctm.append(f"{channel} {time:.1f} {duration} {generator.choice(WORDS)}\n")
            time += generator.choice([0.1, 0.3, 0.8])
    (tmp_path / "ref.stm").write_text("".join(stm), "utf-8")
    (tmp_path / "hyp.ctm").write_text("".join(ctm), "utf-8")
    assert_counts_equal_sclites(tmp_path / "ref.stm", tmp_path / "hyp.ctm")
