import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import asr
from asr.families import hub
from asr.families.hub import find_model

CHECKPOINT = Path(__file__).parents[1] / "stored" / "checkpoint-1"
REPOSITORY, COMMIT = "someone/words", "c0ffee" * 6 + "c0de"
WHISPER_FILES = ["config.json", "generation_config.json", "tokenizer.json"]
SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]


class Hub(BaseHTTPRequestHandler):
    """As much of Hugging Face's API as a download needs, for one repository."""

    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.wfile.write(self.answer())

    def answer(self):
        files = {path.name: path.read_bytes() for path in CHECKPOINT.iterdir()}
        files["pytorch_model.bin"] = b"for another framework"
        if "/resolve/" in self.path:
            body = files[self.path.rpartition("/")[2]]
        elif "/tree/" in self.path:
            listing = [
                {"type": "file", "path": name, "size": len(content), "oid": digest(content)}
                for name, content in files.items()
            ]
            body = json.dumps(listing).encode()
        else:
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": REPOSITORY, "sha": COMMIT, "siblings": siblings}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{digest(body)}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return body


def digest(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache. What is not in it is not downloaded, but comes back as its own name."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "_download", Path)
    return tmp_path


def test_a_checkpoint_is_fetched_by_its_id_once_and_then_needs_no_hub(cache, samples):
    def find_in_a_new_process(port):
        code = (
            "import sys; from asr.families.hub import find_model\n"
            f"find_model({REPOSITORY!r}); print('huggingface_hub.hf_api' in sys.modules)"
        )
        places = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HUB_CACHE": str(cache)}
        environment = os.environ | places | {"HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"}
        return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        used_the_client = [find_in_a_new_process(hub.server_port).strip() for _ in range(2)]
        hub.shutdown()
    assert used_the_client == ["True", "False"]
    assert not (find_model(REPOSITORY) / "pytorch_model.bin").exists()
    assert asr.load(REPOSITORY, exact=True).transcribe(samples[0].clip).text == samples[0].text


@pytest.mark.parametrize(
    ("files", "is_whole"),
    [
        ([*WHISPER_FILES, "model.safetensors"], True),
        ([*WHISPER_FILES, *SHARDS], True),
        ([*WHISPER_FILES, SHARDS[0]], False),
        (WHISPER_FILES, False),
        (["config.json", "model.safetensors"], False),
    ],
)
def test_only_a_whole_model_is_taken_from_the_cache(cache, files, is_whole):
    home = cache / "models--someone--words"
    snapshot = home / "snapshots" / COMMIT
    snapshot.mkdir(parents=True)
    (home / "refs").mkdir()
    (home / "refs" / "main").write_text(COMMIT)
    for name in files:
        (snapshot / name).touch()
    assert find_model(REPOSITORY) == (snapshot if is_whole else Path(REPOSITORY))


def test_a_run_without_a_model_is_not_taken_for_a_hub_id(cache, monkeypatch):
    monkeypatch.chdir(cache)
    Path("runs/words").mkdir(parents=True)
    with pytest.raises(asr.AsrError, match="runs/words: no model in this folder"):
        find_model("runs/words")
