import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from asr.formats import render
from asr.transcription.transcript import Segment, Transcript, Word

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

pytestmark = pytest.mark.skipif(BROWSER is None, reason="chromium is not on the path")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=BROWSER_FLAGS)


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def submit(page, file):
    page.get_by_label("Recording", exact=True).set_input_files(file)
    page.get_by_role("button", name="Start").click()


def test_the_transcript_follows_playback_seeks_and_downloads(page, serve, recognizer, recording):
    expected = recognizer.transcribe(recording, word_timestamps=True)
    words = [word for segment in expected.segments for word in segment.words]
    server, fetched = serve(), []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(server.url)
    submit(page, recording)
    expect(page.locator(".segment > span")).to_have_text([s.text for s in expected.segments])

    place, player = len(words) // 2, page.locator("audio")
    page.locator(".word").nth(place).click()
    clicked_row = page.locator(".word").nth(place).locator("xpath=../..")
    expect(clicked_row.locator("~ .segment .word.now")).to_have_count(1)  # It has played on.
    played_from = player.evaluate("audio => (audio.pause(), audio.played.start(0))")
    assert played_from == pytest.approx(words[place].start, abs=0.05)
    player.evaluate("(audio, time) => { audio.currentTime = time }", words[0].start)
    expect(page.locator(".word").first).to_have_class("word now")

    with page.expect_download() as download:
        page.get_by_role("link", name="SRT").click()
    assert download.value.suggested_filename == "all.srt"
    assert download.value.path().read_text("utf-8") == render(expected, "srt")
    assert all(url.removeprefix("blob:").startswith(server.url) for url in fetched)


def test_the_page_asks_for_the_key_and_works_with_it(page, serve, recognizer, samples):
    path = samples[0].clip.path
    page.goto(serve(api_key="right").url)
    page.get_by_label("API key").fill("wrong")
    submit(page, path)
    expect(page.get_by_role("status")).to_have_text("That API key is wrong.")
    page.get_by_label("API key").fill("right")
    submit(page, path)
    expect(page.locator(".segment > span")).to_have_text(recognizer.transcribe(path).text)


def test_markup_in_a_transcript_or_a_name_stays_text(page, serve, recognizer, samples, monkeypatch):
    markup, take_turns = "<img src=x><b>&amp;", recognizer.take_turns
    segments = (Segment(0, 1, markup, "en", (Word(markup, 0, 1, 1.0),)),)
    written = {"segments": segments, "transcript": Transcript(segments, markup, 2.0)}
    monkeypatch.setattr(
        recognizer, "take_turns", lambda turns: [replace(u, **written) for u in take_turns(turns)]
    )
    page.goto(serve().url)
    submit(page, {"name": markup, "mimeType": "audio/wav", "buffer": b"no audio here"})
    expect(page.get_by_role("status")).to_contain_text(f"{markup}: not an audio")
    submit(page, samples[0].clip.path)
    expect(page.locator(".word")).to_have_text(markup)
    assert page.locator("img, b").count() == 0
