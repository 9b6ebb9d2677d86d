import http.client
import io
import json
import shutil
import threading

import av
import numpy as np
import openai
import pytest

from asr.errors import AsrError
from asr.server.access import listen

ROUTE = "/v1/audio/transcriptions"
MULTIPART = {"Content-Type": "multipart/form-data; boundary=cut"}


def form(content, filename=b'; filename="a.wav"'):
    head = b'--cut\r\nContent-Disposition: form-data; name="file"' + filename + b"\r\n\r\n"
    return head + content + b"\r\n--cut--\r\n"


def send(server, method, route, body=None, headers=MULTIPART):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    connection.request(method, route, body, headers)
    return connection


def refusal(connection):
    response = connection.getresponse()
    error = json.load(response)["error"]
    connection.close()
    assert error.keys() == {"message", "type", "param", "code"}
    return response.status, error["code"]


def half_sent(server):
    return send(server, "POST", ROUTE, form(b"")[:-11], MULTIPART | {"Content-Length": "9000"})


def silence(container, codec, starts):
    """Half a second of silence at each of these times."""
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream(codec, rate=8000, layout="mono")
        for start in starts:
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 4000), np.int16), layout="mono")
            frame.sample_rate, frame.pts = 8000, int(start * 8000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def test_a_request_of_the_wrong_shape_gets_an_error_of_the_right_one(serve):
    server = serve()
    assert refusal(send(server, "GET", "/v1/nothing")) == (404, None)
    assert refusal(send(server, "GET", ROUTE)) == (405, None)
    assert refusal(send(server, "POST", ROUTE, b"{}", {})) == (400, "invalid_body")
    assert refusal(send(server, "POST", ROUTE, b"no parts")) == (400, "invalid_body")


def test_a_path_in_place_of_a_file_is_not_opened(serve, samples):
    body = form(bytes(samples[0].clip.path), filename=b"")
    assert refusal(send(serve(), "POST", ROUTE, body)) == (400, "missing_file")


def test_bad_audio_is_refused_by_its_own_name(serve, recording):
    create = serve().client.audio.transcriptions.create
    causes = {
        b"": "the file is empty",
        b"no audio here": "not an audio or video file that can be read",
        recording.read_bytes()[:320_044]: "damaged or cut off after 10.0 s",
    }
    for content, cause in causes.items():
        with pytest.raises(openai.BadRequestError) as caught:
            create(model="", file=("../談話.wav", content))
        assert caught.value.body["message"] == f"../談話.wav: {cause}"


def test_a_playlist_does_not_reach_the_servers_files(serve, samples, uploads):
    other = shutil.copy(samples[0].clip.path, uploads / "other.flac")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2,\n{other}\n#EXT-X-ENDLIST\n"
    create = serve().client.audio.transcriptions.create
    for text in (playlist, "ffconcat version 1.0\nfile recording\n"):
        with pytest.raises(openai.BadRequestError, match="not an audio or video file"):
            create(model="", file=("list.m3u8", text.encode()))


def test_too_large_a_request_is_refused_unread_or_as_it_comes(serve, recording):
    server = serve(megabytes=0.1)
    announced = send(server, "POST", ROUTE, None, MULTIPART | {"Content-Length": "100001"})
    assert refusal(announced) == (413, "file_too_large")
    chunked = send(server, "POST", ROUTE, iter([form(bytes(200_000))]))
    assert refusal(chunked) == (413, "file_too_large")
    with pytest.raises(openai.APIStatusError, match=r"limit of 0\.1 MB"):
        server.client.audio.transcriptions.create(model="", file=recording)


@pytest.mark.parametrize(
    ("container", "codec", "step"),
    [("flac", "flac", 0.5), ("adts", "aac", 0.5), ("matroska", "pcm_s16le", 30)],
    ids=["stated", "headerless", "mostly gaps"],
)
def test_too_long_a_recording_is_refused_however_it_is_stored(serve, container, codec, step):
    server = serve(minutes=0.1)
    too_long = silence(container, codec, np.arange(0, 31, step))
    assert refusal(send(server, "POST", ROUTE, form(too_long))) == (413, "audio_too_long")
    short = silence(container, codec, [0, 0.5])
    assert server.client.audio.transcriptions.create(model="", file=("a", short)).text == ""


def test_a_gap_counts_towards_the_limit_and_is_not_decoded_to_find_that_out(serve, monkeypatch):
    create = serve(minutes=10).client.audio.transcriptions.create
    request = {"model": "", "response_format": "verbose_json"}
    answer = create(**request, file=("a", silence("matroska", "pcm_s16le", [0, 90])))
    assert answer.duration == pytest.approx(90.5, abs=0.01)
    monkeypatch.delattr("asr.transcription.dynamic_batching._next_samples")
    for starts in ([0, 660], [0, 20 * 3600]):
        with pytest.raises(openai.APIStatusError, match="a: is over this server's limit of 10 min"):
            create(**request, file=("a", silence("matroska", "pcm_s16le", starts)))


def test_a_full_queue_refuses_until_a_client_leaves(serve, samples, uploads, eventually):
    server = serve(requests=1)
    request = {"model": "", "file": samples[0].clip.path}
    waiting = half_sent(server)
    eventually(lambda: any(uploads.iterdir()))
    with pytest.raises(openai.RateLimitError) as caught:
        server.client.audio.transcriptions.create(**request)
    assert caught.value.response.headers["retry-after"]
    waiting.close()
    eventually(lambda: not any(uploads.iterdir()))
    assert server.client.audio.transcriptions.create(**request).text
    eventually(lambda: not any(uploads.iterdir()))


def test_a_stalled_upload_loses_its_place(serve, monkeypatch):
    monkeypatch.setattr("asr.server.requests.STALL_SECONDS", 0.01)
    assert refusal(half_sent(serve())) == (408, None)


@pytest.mark.parametrize("stream", [b"true", b"false"])
def test_the_job_of_a_client_that_has_gone_is_dropped(
    serve, recognizer, recording, samples, uploads, eventually, monkeypatch, stream
):
    seen, may_go_on, decode = [], threading.Event(), recognizer.decode_with_fallback

    def held(chunks):
        seen.extend(chunks)
        may_go_on.wait(60)
        return decode(chunks)

    monkeypatch.setattr(recognizer, "decode_with_fallback", held)
    server = serve()
    server.engine.batcher.chunk_seconds = 3
    field = b'--cut\r\nContent-Disposition: form-data; name="stream"\r\n\r\n' + stream + b"\r\n"
    connection = send(server, "POST", ROUTE, field + form(recording.read_bytes()))
    eventually(lambda: seen)
    connection.close()
    eventually(lambda: not any(uploads.iterdir()))
    may_go_on.set()
    assert server.client.audio.transcriptions.create(model="", file=samples[0].clip.path).text
    assert [chunk.last for chunk in seen] == [False, True]


@pytest.mark.parametrize("stream", [False, True])
def test_a_fault_of_the_server_goes_to_its_log_and_not_to_the_client(
    serve, recognizer, samples, monkeypatch, caplog, eventually, stream
):
    def fail(chunks):
        raise RuntimeError("/srv/private is full")

    monkeypatch.setattr(recognizer, "decode_with_fallback", fail)
    create = serve().client.audio.transcriptions.create
    with pytest.raises(openai.APIError) as caught:
        list(create(model="", file=samples[0].clip.path, stream=stream))
    assert caught.value.type == "server_error"
    assert "private" not in str(caught.value.body)
    eventually(lambda: "/srv/private is full" in caplog.text)


def test_without_a_key_other_sites_are_kept_out(serve):
    server = serve()
    for headers, code in [
        ({"Origin": "https://other.example"}, "origin_not_allowed"),
        ({"Origin": "http://127.0.0.1:1"}, "origin_not_allowed"),
        ({"Origin": "null"}, "origin_not_allowed"),
        ({"Host": "127.0.0.1.other.example"}, "host_not_allowed"),
    ]:
        assert refusal(send(server, "POST", ROUTE, form(b""), MULTIPART | headers)) == (403, code)
    for host in ("localhost:8000", "[::1]:8000"):
        assert server.client.models.list(extra_headers={"Host": host, "Origin": f"http://{host}"})


def test_with_a_key_only_its_holder_is_served_under_any_name(serve):
    server = serve(api_key="right")
    assert server.client.models.list(extra_headers={"Host": "speech.example"}).data
    for given in ("", "Bearer wrong", "Bearer righ", "Basic right", "Bearer é"):
        connection = send(server, "POST", ROUTE, form(b""), MULTIPART | {"Authorization": given})
        assert refusal(connection) == (401, "invalid_api_key")


def test_an_open_address_needs_a_key_and_a_taken_port_is_named():
    with pytest.raises(AsrError, match="needs a key"):
        listen("0.0.0.0", 0, None)
    with pytest.raises(AsrError, match="one or more ASCII"):
        listen("127.0.0.1", 0, "")
    with listen("127.0.0.1", 0, None) as taken, pytest.raises(AsrError, match="cannot listen"):
        listen(*taken.getsockname(), None)


def test_a_stopping_server_says_so_and_keeps_no_upload(serve, uploads, eventually, monkeypatch):
    monkeypatch.setattr("asr.server.running.GRACE_SECONDS", 0.01)
    server = serve()
    unfinished = half_sent(server)
    eventually(lambda: any(uploads.iterdir()))
    server.stop()
    assert refusal(unfinished) == (503, None)
    assert not any(uploads.iterdir())
