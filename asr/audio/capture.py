"""16-bit PCM from a microphone or a pipe, taken in on another thread while the model works."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

from asr.errors import AudioError
from asr.extras import require_extra

# So much audio may wait to be transcribed. A pipe's writer then waits too, and a microphone stops.
BACKLOG_SECONDS = 600
# The most that is handed on at once, which bounds the wait for text that is ready.
BLOCK_SECONDS = 5
READ_BYTES = 1 << 16
# A signal's handler runs only between waits on some systems.
WAKE_SECONDS = 0.1
FILE_SIGNATURES = (b"RIFF", b"fLaC", b"OggS", b"ID3\x03", b"ID3\x04", b"\x1aE\xdf\xa3")


class Backlog:
    """The audio that has come and has not been transcribed."""

    def __init__(self, rate: int) -> None:
        self.rate = rate
        self.overflows: deque[float] = deque()  # The times at which the device dropped audio
        self._pending, self._received_bytes = bytearray(), 0
        self._changed = threading.Condition()
        self._is_ended = False
        self.error: AudioError | None = None  # Why it ended early

    @property
    def seconds(self) -> float:
        """Of all that has come."""
        return self._received_bytes / (2 * self.rate)

    @property
    def is_full(self) -> bool:
        return len(self._pending) >= 2 * self.rate * BACKLOG_SECONDS

    def put(self, data: bytes) -> bool:
        """Waits for room. False if the stream has been ended."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_ended or not self.is_full)
            if not self._is_ended:
                self._pending += data
                self._received_bytes += len(data)
                self._changed.notify_all()
            return not self._is_ended

    def end(self, error: AudioError | None = None) -> None:
        """What has come is still handed on. Safe from any thread, and from a signal handler."""
        with self._changed:
            if not self._is_ended:
                self._is_ended, self.error = True, error
            self._changed.notify_all()

    def blocks(self) -> Iterator[bytes]:
        while True:
            with self._changed:
                while not (self._pending or self._is_ended):
                    self._changed.wait(WAKE_SECONDS)
                block = bytes(self._pending[: 2 * self.rate * BLOCK_SECONDS])
                del self._pending[: len(block)]
                self._changed.notify_all()
            if not block:
                return
            yield block


Source = tuple[Backlog, Callable[[], None]]  # With what starts the recording


@contextmanager
def from_pipe(pipe: IO[bytes], rate: int) -> Iterator[Source]:
    """It is read from now on, since a recorder that writes to a full pipe drops audio."""
    backlog = Backlog(rate)
    # Python cannot exit while a thread waits in a buffered file.
    raw = getattr(pipe, "raw", pipe)

    def read() -> None:
        try:
            data = raw.read(READ_BYTES)
            if data.startswith(FILE_SIGNATURES):
                cause = "holds an audio file, and not raw PCM; give that to asr transcribe"
                return backlog.end(AudioError(f"standard input {cause}"))
            while data and backlog.put(data):
                data = raw.read(READ_BYTES)
        except OSError as error:
            backlog.end(AudioError(f"standard input cannot be read: {error.strerror}"))
        finally:
            backlog.end()

    threading.Thread(target=read, name="pipe", daemon=True).start()
    try:
        yield backlog, lambda: None
    finally:
        backlog.end()


@contextmanager
def from_microphone(device: int | str | None) -> Iterator[Source]:
    """At the device's own rate, which is the one that it is sure to have."""
    require_extra("microphone")
    try:
        import sounddevice
    except OSError as error:
        raise AudioError(f"{error}; install it, as with: apt install libportaudio2") from error

    def take(data: Any, _frames: int, _time: Any, status: Any) -> None:
        if status.input_overflow:
            backlog.overflows.append(backlog.seconds)
        if backlog.is_full:
            cause = f"transcription fell {BACKLOG_SECONDS} s behind; choose a smaller model"
            backlog.end(AudioError(f"the recording stopped at {backlog.seconds:.0f} s, as {cause}"))
        backlog.put(bytes(data))

    try:
        rate = round(sounddevice.query_devices(device, "input")["default_samplerate"])
        backlog = Backlog(rate)
        stream = sounddevice.RawInputStream(
            rate,
            device=device,
            channels=1,
            dtype="int16",
            callback=take,
            finished_callback=lambda: backlog.end(AudioError("the microphone has stopped")),
        )
    except (ValueError, sounddevice.PortAudioError) as error:
        inputs = [own for own in sounddevice.query_devices() if own["max_input_channels"]]
        names = "; ".join(f"{own['index']}: {own['name']}" for own in inputs) or "none"
        raise AudioError(f"the microphone cannot be opened: {error}. Inputs: {names}") from error

    def start() -> None:
        try:
            stream.start()
        except sounddevice.PortAudioError as error:
            raise AudioError(f"the microphone cannot be started: {error}") from error

    with closing(stream):
        yield backlog, start
