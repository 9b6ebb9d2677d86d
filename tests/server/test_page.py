import json
import re
import shutil
from dataclasses import replace

import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

import asr
from asr.formats import render
from asr.transcription.transcript import Segment, Word

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

pytestmark = pytest.mark.skipif(BROWSER is None, reason="chromium is not on the path")


@pytest.fixture(scope="module")
def browser(tmp_path_factory, three_utterances):
    """Its microphone plays three utterances once."""
    said = tmp_path_factory.mktemp("microphone") / "said.wav"
    soundfile.write(said, three_utterances, 16000)
    flags = [
        *BROWSER_FLAGS,
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={said}%noloop",
    ]
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=flags)


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def choose(page, file):
    page.get_by_label("Recording", exact=True).set_input_files(file)


def submit(page, file):
    choose(page, file)
    page.get_by_role("button", name="Start").click()


def result(page, path):
    return page.locator(".result", has=page.locator("h2", has_text=path.name))


def downloaded(page, label):
    with page.expect_download() as download:
        page.get_by_role("link", name=label).click()
    return download.value.suggested_filename, download.value.path().read_text("utf-8")


@pytest.mark.slow
def test_the_transcript_follows_playback_seeks_and_downloads(page, serve, recognizer, recording):
    expected = recognizer.transcribe(recording, word_timestamps=True)
    words = [word for segment in expected.segments for word in segment.words]
    server, fetched = serve(), []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(server.url)
    submit(page, recording)
    expect(page.locator(".text")).to_have_text([s.text for s in expected.segments])

    place, player = len(words) // 2, page.locator("audio")
    expect(player).to_have_js_property("readyState", 4)
    page.locator(".word").nth(place).click()
    clicked_row = page.locator(".word").nth(place).locator("xpath=../..")
    expect(clicked_row.locator("~ .segment .word.now")).to_have_count(1)  # It has played on.
    played_from = player.evaluate("audio => (audio.pause(), audio.played.start(0))")
    assert played_from == pytest.approx(words[place].start, abs=0.05)
    player.evaluate("(audio, time) => { audio.currentTime = time }", words[0].start)
    expect(page.locator(".word").first).to_have_class("word now")

    assert downloaded(page, "SRT") == ("all.srt", render(expected, "srt"))
    assert all(url.removeprefix("blob:").startswith(server.url) for url in fetched)


def test_the_page_asks_for_the_key_and_works_with_it(page, serve, recognizer, samples):
    path = samples[0].clip.path
    page.goto(serve(api_key="right").url)
    page.get_by_label("API key").fill("wrong")
    submit(page, path)
    expect(page.get_by_role("status")).to_have_text("That API key is wrong.")
    page.get_by_label("API key").fill("right")
    submit(page, path)
    expect(page.locator(".text")).to_have_text(recognizer.transcribe(path).text)


def test_markup_in_a_transcript_or_a_name_stays_text(page, serve, samples, rewrite):
    markup = "<img src=x><b>&amp;"
    rewrite(Segment(0, 1, markup, "en", (Word(markup, 0, 1, 1.0),), speaker=markup))
    page.goto(serve().url)
    submit(page, {"name": markup, "mimeType": "audio/wav", "buffer": b"no audio here"})
    expect(page.get_by_role("status")).to_contain_text(f"{markup}: not an audio")
    content = samples[0].clip.path.read_bytes()
    submit(page, {"name": markup, "mimeType": "audio/flac", "buffer": content})
    expect(page.locator("h2, .speaker, .word")).to_have_text([markup] * 3)
    assert page.locator("img, b").count() == 0


def test_a_transcript_keeps_its_own_name_whatever_is_chosen_during_or_after_its_run(
    page, held_server, recognizer, recording, samples
):
    other = samples[0].clip.path
    page.goto(held_server.url)
    submit(page, recording)
    expect(result(page, recording)).to_contain_text("In progress")
    choose(page, other)
    expect(page.get_by_role("status")).to_have_text("Transcribing all.wav…")
    held_server.release(100)
    assert downloaded(page, "SRT")[0] == "all.srt"
    expect(page.locator("h2")).to_have_text(["all.wav"])
    first = result(page, recording).locator(".text").all_text_contents()

    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("status")).to_have_text(f"Finished {other.name}.")
    expect(page.locator(".text:visible")).to_have_text([recognizer.transcribe(other).text])
    expect(result(page, other).locator(".text")).to_be_visible()
    result(page, recording).locator("summary").press("Enter")
    expect(page.locator(".text:visible")).to_have_text(first)
    assert downloaded(page, "SRT")[0] == "all.srt"


def test_a_finished_transcript_outlasts_requests_that_are_refused(
    page, serve, recognizer, recording, samples
):
    server, path = serve(megabytes=0.2), samples[0].clip.path
    page.goto(server.url)
    submit(page, path)
    status, text = page.get_by_role("status"), recognizer.transcribe(path).text
    expect(status).to_contain_text("Finished")
    submit(page, {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"no audio here"})
    expect(status).to_contain_text("notes.txt: not an audio")
    submit(page, recording)
    expect(status).to_have_text("all.wav is over this server's limit of 0.2 MB.")
    page.context.set_offline(True)
    submit(page, path)
    expect(status).to_have_text("The server cannot be reached.")
    expect(page.locator("h2, .text:visible")).to_have_text([path.name, text])
    assert downloaded(page, "Text") == (f"{path.stem}.txt", text + "\n")


@pytest.mark.parametrize(
    ("options", "language", "task"),
    [
        ({}, "Detect automatically", "Transcribe"),
        ({"language": "de", "task": "translate"}, "German · Deutsch", "Translate into English"),
        ({"language": "zh-TW"}, "Chinese, Traditional · 繁體中文", "Transcribe"),
        ({"languages": ["de", "jv"]}, "Detect German or Javanese", "Transcribe"),
    ],
)
def test_the_page_opens_on_the_servers_defaults(page, serve, whisper, options, language, task):
    page.goto(serve(whisper, options=options).url)
    expect(page.locator("option:checked")).to_have_text([language, task])


def test_what_is_chosen_by_name_overrides_the_servers_defaults(page, serve, whisper, samples):
    page.goto(serve(whisper, options={"language": "de", "task": "translate"}).url)
    page.get_by_label("Spoken language").select_option(label="Detect automatically")
    page.get_by_label("Task").select_option(label="Transcribe")
    submit(page, samples[1].clip.path)
    expect(page.locator(".facts")).to_have_text(re.compile(r"^00:0\d · English$"))
    expect(page.locator(".text")).to_have_text(samples[1].text)
    names = page.get_by_label("Spoken language").locator("option").all_text_contents()
    assert len(names) == 1 + 99 + 1  # Detection, and Chinese in two scripts
    assert all(name[0].isupper() for name in names)
    assert [name for name in names if name.startswith(("Chinese", "Cantonese"))] == [
        "Chinese, Simplified · 简体中文",
        "Chinese, Traditional · 繁體中文",
    ]


@pytest.mark.parametrize(
    ("facts", "choices"),
    [
        ({"language": None}, ["The one that the model was trained on", "Transcribe"]),
        ({"language": "fi"}, ["Finnish · suomi", "Transcribe"]),
        (
            {"language": "our dialect", "task": "translate", "ctc_transcribes": False},
            ["our dialect", "Translate into the model's target language"],
        ),
    ],
)
def test_a_trained_model_is_offered_only_for_what_it_learned(
    page, serve, recognizer, samples, facts, choices
):
    page.goto(serve(asr.Recognizer(replace(recognizer.model, **facts))).url)
    expect(page.locator("option")).to_have_text(choices)
    submit(page, samples[0].clip.path)
    expect(page.get_by_role("status")).to_contain_text("Finished")
    expect(page.locator("main")).not_to_contain_text("English")


def test_a_run_shows_progress_out_of_a_total_and_is_cancelled_from_the_keyboard(
    page, uploads, held_server, recording, eventually
):
    duration = soundfile.info(recording).duration
    page.goto(held_server.url)
    choose(page, recording)
    page.get_by_role("button", name="Start").press("Enter")
    bar = page.get_by_role("progressbar")
    expect(bar).not_to_have_js_property("value", 0)
    first, total = bar.evaluate("bar => [bar.value, bar.max]")
    expect(page.locator("#reached")).to_have_text(f"00:{int(first):02} of 00:{int(duration)}")
    held_server.release()
    expect(bar).not_to_have_js_property("value", first)
    assert first < bar.evaluate("bar => bar.value") < total == pytest.approx(duration, abs=1e-3)
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Cancelled. The text of all.wav is incomplete.")
    expect(page.get_by_role("button", name="Start")).to_be_focused()
    eventually(lambda: not any(uploads.iterdir()))


def test_text_that_a_stopping_server_cuts_short_is_kept_and_called_incomplete(
    page, held_server, recording
):
    page.goto(held_server.url)
    submit(page, recording)
    expect(page.locator(".text").first).to_be_visible()
    held_server.stop()
    expect(page.get_by_role("status")).to_have_text(
        "The work broke off: the server is stopping. The text of all.wav is incomplete."
    )
    expect(page.locator(".notice")).to_contain_text("This text is incomplete: it stops at 00:0")
    lines = "".join(f"{text}\n" for text in page.locator(".text").all_text_contents())
    assert downloaded(page, "Text so far") == ("all.incomplete.txt", lines)


def test_a_stream_that_just_ends_is_called_incomplete(page, serve, recording):
    delta = {"type": "transcript.text.delta", "delta": "So", "start": 0, "end": 1}
    body = f'data: {json.dumps(delta)}\n\ndata: {{"ty'
    page.goto(serve().url)
    page.route("**/transcriptions", lambda route: route.fulfill(body=body))
    submit(page, recording)
    expect(page.get_by_role("status")).to_have_text(
        "The connection to the server was lost. The text of all.wav is incomplete."
    )


def test_speakers_are_named_and_both_are_followed_while_they_overlap(
    page, serve, recording, rewrite
):
    def said(speaker, text, start, end):
        return Segment(start, end, text, "en", (Word(text, start, end, 1.0),), speaker=speaker)

    rewrite(said("Ann", "well", 0, 4), said("Bo", "yes", 1, 2), said("Bo", "quite", 5, 6))
    page.goto(serve().url)
    submit(page, recording)
    expect(page.locator(".speaker, .word")).to_have_text(["Ann", "well", "Bo", "yes", "quite"])
    for time, words in [(1.5, ["well", "yes"]), (5.5, ["quite"])]:
        page.locator("audio").evaluate("(audio, time) => { audio.currentTime = time }", time)
        expect(page.locator(".word.now")).to_have_text(words)


def test_another_audio_track_is_offered_by_name(page, serve, recognizer, two_tracks, clips):
    first, default = (recognizer.transcribe(clip).text for clip in clips[:2])
    page.goto(serve().url)
    submit(page, two_tracks)
    expect(page.locator(".notice")).to_contain_text("This is the text of audio track 2, German.")
    expect(page.locator(".text:visible")).to_have_text(default)
    page.get_by_role("button", name="Use audio track 1, English").click()
    expect(page.locator(".text:visible")).to_have_text(first)


def test_a_phone_needs_no_sideways_scrolling(page, serve, whisper, samples):
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(serve(whisper).url)
    content = samples[0].clip.path.read_bytes()
    submit(page, {"name": "long" * 40 + ".flac", "mimeType": "audio/flac", "buffer": content})
    expect(page.get_by_role("status")).to_contain_text("Finished")
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def start_recording(page):
    page.context.grant_permissions(["microphone"])
    page.get_by_role("button", name="Record", exact=True).click()


def test_the_record_button_writes_down_the_microphone(page, serve, whisper):
    page.goto(serve(whisper, api_key="right(/key)", options={"language": "en"}).url)
    page.get_by_label("API key").fill("right(/key)")
    start_recording(page)
    expect(page.locator(".text").first).to_contain_text("train")
    expect(page.get_by_role("button", name="Start")).to_be_disabled()
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_have_text("Finished Recording 1.")
    lines = page.locator(".text").all_text_contents()
    assert downloaded(page, "Text") == ("Recording 1.txt", "".join(f"{line}\n" for line in lines))
    expect(page.locator("audio")).to_have_js_property("readyState", 4)
    assert page.locator(".transcript").text_content().count("train") == 1
    expect(page.get_by_role("button", name="Start")).to_be_enabled()


def test_a_recording_that_breaks_off_keeps_its_sound_and_says_so(page, serve):
    page.goto(serve(minutes=0.01).url)
    page.get_by_role("button", name="Record", exact=True).click()
    expect(page.get_by_role("status")).to_have_text("This page may not use the microphone.")
    start_recording(page)
    expect(page.get_by_role("status")).to_have_text(re.compile("limit of 0.01 minutes.*incomplete"))
    expect(page.locator(".facts")).to_have_text("Incomplete")
    expect(page.get_by_role("link", name="Download Audio")).to_be_visible()
