import html
import shutil

import numpy as np
import pytest
import soundfile
from playwright.sync_api import sync_playwright

import asr
from asr import Segment, Transcript
from asr.evaluation import report
from asr.evaluation.pairs import Entry, Pairs
from asr.evaluation.scorecard import Scorecard
from asr.metrics.scoring import Scorer
from asr.text.normalize import Normalizer

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
PHONE = {"width": 320, "height": 640}
RATE = 8_000


def scorecard_of(references, hypotheses, metric="wer", normalize="none"):
    return Scorecard(Pairs(references, hypotheses), [metric], Scorer(Normalizer(normalize)))


def page_of(*arguments, **options):
    return report.render_report(scorecard_of(*arguments, **options), "<i>title")


@pytest.mark.parametrize("normalize", ["none", "basic"])
def test_markup_in_any_field_stays_text(normalize):
    entry = Entry("ref:1", "<script> a", "<img>", "<svg>")
    page = page_of([entry], ["</span><iframe> \ud800"], normalize=normalize)
    assert not any(tag in page for tag in ("<script>", "<img>", "<svg>", "<iframe>", "<i>"))
    assert "&lt;script&gt; a" in page and page.encode()


def test_the_page_is_small_however_many_and_long_the_utterances():
    references = [Entry(f"ref:{n}", f"word{n} b", speaker=f"s{n}") for n in range(12_000)]
    references.append(Entry("long", "a " * 20_000 + "x" * 500_000))
    page = page_of(references, ["c"] * 12_000 + ["a " * 19_000])
    assert len(page) < 100_000
    assert "the worst 30 of 12000" in page


def test_a_translation_without_errors_has_a_page():
    assert "100.00" in page_of([Entry("ref:1", "a b c d")], ["a b c d"], "bleu")


def test_errors_are_broken_down_by_speaker_duration_and_token():
    references = [
        Entry("1", "a b", speaker="ann", duration=40),
        Entry("2", "a", speaker="bo", duration=1),
        Entry("3", "c d", speaker="ann", duration=1.5),
    ]
    scorecard = scorecard_of(references, ["x b", "x", "c d"])

    def rates(groups):
        return [(label, counts.rate) for label, counts in groups.items()]

    assert rates(report.by_speaker(scorecard)) == [("bo", 1), ("ann", 1 / 4)]
    assert rates(report.by_duration(scorecard)) == [("under 2 s", 1 / 3), ("30 s or more", 1 / 2)]
    [(step, count)] = report.count_confusions(map(scorecard.alignment, range(3)))
    assert (step.reference, step.hypothesis, count) == ("a", "x", 2)


def test_excerpts_of_a_long_text_show_each_error_once():
    wrong = {0, 900, 901, 1_300, 1_999}
    hypothesis = " ".join("x" if n in wrong else f"w{n}" for n in range(2_000))
    entry = Entry("1", " ".join(f"w{n}" for n in range(2_000)))
    steps = scorecard_of([entry], [hypothesis]).alignment(0)

    def shown(most):
        parts = report.excerpts(steps, entry, Normalizer(), most)
        return [step.reference for part in parts for step in part.steps if step.edit]

    assert shown(5) == [f"w{n}" for n in sorted(wrong)]
    assert {"w900", "w901"} <= set(shown(1))


def test_the_report_says_all_that_the_terminal_does(scripted_model, tmp_path, caplog):
    rows = [{"audio_filepath": f"{name}.wav", "text": "今天天氣很好"} for name in ("here", "lost")]
    error = asr.AudioError("lost.wav: no such file")
    model = scripted_model(lambda clip, _: error if clip.path.stem == "lost" else "Fine weather")
    result = asr.evaluate(model, rows, tmp_path)
    page = html.unescape((tmp_path / "report.html").read_text("utf-8"))
    assert caplog.messages == result.notes
    assert all(str(message) in page for message in [*result.notes, *result.problems])
    assert "row 2: lost.wav: no such file" in page and "use CER" in page
    assert "the references are in Han and the hypotheses in Latin" in page


@pytest.mark.parametrize(
    ("reference", "hypothesis", "note"),
    [
        ("Добрый день", "dobry den", "in Cyrillic and the hypotheses in Latin"),
        (
            "這裡的天氣很好",
            "这里的天气很好",
            "in Traditional Chinese and the hypotheses in Simplified",
        ),
        ("這裡的天氣很好", "那邊的風景不錯", None),
        ("我用 python 寫程式", "我用派森寫程式", None),
        ("学校に行きます", "がっこうにいきます", None),
        ("good day", "", None),
    ],
)
def test_only_a_real_difference_of_script_gets_a_note(reference, hypothesis, note):
    notes = scorecard_of([Entry("1", reference)], [hypothesis], "cer").notes
    assert [note in own for own in notes] == [True] if note else not notes


@pytest.fixture(scope="module")
def browser():
    if BROWSER is None:
        pytest.skip("chromium is not on the path")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=BROWSER_FLAGS)


@pytest.fixture
def open_report(browser, tmp_path):
    with browser.new_context(viewport=PHONE, offline=True) as context:

        def open_report(model, rows):
            asr.evaluate(model, rows, tmp_path / "results")
            page = context.new_page()
            page.goto((tmp_path / "results" / "report.html").as_uri())
            return page

        yield open_report


def test_on_a_phone_the_worst_come_early_and_nothing_scrolls_sideways(
    open_report, scripted_model, tmp_path
):
    path = tmp_path / f"{'recording_' * 15}.wav"
    soundfile.write(path, np.zeros(RATE), RATE)
    rows = [
        {"audio_filepath": path, "text": "W" * 90 + " word" * n, "speaker": f"{n:0128}"}
        for n in range(8)
    ]
    rows.append({"audio_filepath": "absent" * 30, "text": "lost"})
    model = scripted_model(lambda clip, _: "M" * 90 if clip.path == path else asr.AudioError(clip))
    page = open_report(model, rows)
    worst = page.locator("article").first
    assert worst.bounding_box()["y"] < 1.5 * PHONE["height"]
    assert rows[7]["speaker"] in worst.inner_text()
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


# How many cycles of a tone the browser decodes from a player
CYCLES = """async audio => {
    const bytes = Uint8Array.from(atob(audio.src.split(",")[1]), letter => letter.charCodeAt(0));
    const sound = await new OfflineAudioContext(1, 1, 8000).decodeAudioData(bytes.buffer);
    const loud = sound.getChannelData(0).filter(sample => Math.abs(sample) > 0.05);
    return loud.filter((sample, index) => sample > 0 && loud[index - 1] < 0).length;
}"""


@pytest.mark.parametrize("replacement", ["oops", ""], ids=["substituted", "deleted"])
def test_the_player_has_the_part_with_the_errors(
    open_report, scripted_model, tmp_path, replacement
):
    # The row starts at 1:00 in the right channel, and its wrong words are said from 3:00 to 3:04.
    sound, time = np.zeros((240 * RATE, 2)), np.arange(240 * RATE) / RATE
    sound[:, 0] = 0.5 * np.sin(2 * np.pi * 1_000 * time)
    sound[:, 1] = 0.5 * np.sin(2 * np.pi * 250 * time) * (abs(time - 182) < 2)
    soundfile.write(tmp_path / "call.wav", sound, RATE)
    starts = [*range(0, 40, 4), *range(100, 160, 4)]
    texts = {start: f"at {start} we said this" for start in starts}
    segments = [
        Segment(start, start + 4, replacement if start == 120 else text, "en")
        for start, text in texts.items()
    ]
    row = {"audio_filepath": tmp_path / "call.wav", "offset": 60, "duration": 160, "channel": 1}
    model = scripted_model(lambda *_: Transcript(tuple(segments), "en", 160))
    page = open_report(model, [{**row, "text": " ".join(texts.values())}])

    player = page.locator("audio")
    assert player.evaluate(CYCLES) == pytest.approx(4 * 250, rel=0.02)
    player.click(position={"x": 20, "y": 16})
    page.wait_for_function("document.querySelector('audio').currentTime > 0")
    assert player.evaluate("audio => audio.duration") < 31
    assert page.locator(".player").inner_text().startswith("2:")
