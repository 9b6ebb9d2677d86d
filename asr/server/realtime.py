"""One live stream, over a WebSocket that speaks OpenAI's Realtime transcription protocol.

One task takes in audio and finds its utterances, and another has them decoded. The protocol's unit
is the item: one utterance or, without turn detection, all of those up to the client's commit.
"""

import asyncio
import base64
import json
import logging
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from starlette import status
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from asr.audio import SAMPLE_RATE, Samples
from asr.errors import AsrError
from asr.server.errors import ApiError
from asr.server.realtime_events import ClientEvent, Input, parse_event
from asr.server.requests import STALL_SECONDS, invalid
from asr.server.settings import Settings
from asr.text.words import separator
from asr.transcription.chunking import vad_options
from asr.transcription.dynamic_batching import Engine
from asr.transcription.live import (
    LiveUpdate,
    UtteranceDecoder,
    continuation,
    endpointer_for,
)
from asr.transcription.options import Options, resolve_options
from asr.transcription.streaming import Stream
from asr.vad.options import LIVE_VAD
from asr.vad.windows import Window

logger = logging.getLogger(__name__)

TRANSCRIPTION = "conversation.item.input_audio_transcription"
# With so many utterances waiting, no more audio is read, and the client's sending slows down.
QUEUED_UTTERANCES = 16
SLICE_SECONDS = 5  # A large message is read in parts, so that it holds up no other stream.
IDLE_SECONDS = 300  # A client that sends nothing for this long gives up its place.


def _new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(10)}"


@dataclass
class _Item:
    start: float  # Of its audio, in the stream
    id: str = field(default_factory=lambda: _new_id("item"))
    is_announced: bool = False
    is_cleared: bool = False
    finals: list[LiveUpdate] = field(default_factory=list)
    text: str = ""  # Of those
    shown: str = ""  # The deltas of the utterance after them
    error: ApiError | None = None


class _Utterance(NamedTuple):
    item: _Item
    window: Window
    options: Options


class _Commit(NamedTuple):
    item: _Item
    end: float


class RealtimeSession:
    def __init__(self, socket: WebSocket, engine: Engine, settings: Settings, task: str) -> None:
        self._socket, self._engine, self._model_name = socket, engine, settings.model_name
        self._model, self._defaults = engine.recognizer.model, settings.options_for(task)
        self._id, self._input = _new_id("sess"), Input()
        self._options = self._resolved(self._input)
        self._converter = self._input.format.converter()
        self._endpointer = endpointer_for(self._model, self._options)
        self._decoder = UtteranceDecoder(engine.recognizer, "auto")
        self._sample_count = 0
        self._has_audio = False  # Since the client last committed or cleared it
        self._item = _Item(0.0)
        self._previous_id: str | None = None
        self._open: _Utterance | None = None
        # None stands for whichever utterance is open when its turn comes.
        self._queue: asyncio.Queue[_Utterance | _Commit | None] = asyncio.Queue(QUEUED_UTTERANCES)

    async def run(self) -> None:
        """Until the client hangs up, or the stream reaches a limit."""
        offered = self._socket.scope.get("subprotocols", ())
        await self._socket.accept("realtime" if "realtime" in offered else None)
        tasks = [asyncio.create_task(work) for work in (self._receive(), self._transcribe())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                with suppress(WebSocketDisconnect):
                    task.result()
        finally:
            for task in tasks:
                task.cancel()

    # From the client's events to utterances

    async def _receive(self) -> None:
        await self._send("session.created", session=self._described())
        while not (limit := await self._next_event()):
            pass
        await self._send_error(limit)
        if self._has_audio:
            await self._commit()
        await self._queue.join()
        await self._socket.close(status.WS_1008_POLICY_VIOLATION, limit.detail)

    async def _next_event(self) -> ApiError | None:
        """Acts on it, and gives the limit that ends the session if one is reached."""
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                message = await self._socket.receive()
        except TimeoutError:
            return ApiError(408, "session_idle", f"nothing was sent for {IDLE_SECONDS} s")
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        fields: dict[str, Any] = {}
        try:
            fields = parse_event(message.get("text"))
            await self._act_on(ClientEvent.of(fields))
        except (ApiError, AsrError) as error:
            await self._send_error(ApiError.of(error), fields.get("event_id"))
        if self._seconds <= self._engine.max_seconds:
            return None
        minutes = self._engine.max_seconds / 60
        cause = f"the stream is over this server's limit of {minutes:g} minutes"
        return ApiError(413, "audio_too_long", cause)

    async def _act_on(self, event: ClientEvent) -> None:
        match event.type:
            case "session.update":
                if event.session is None:
                    raise invalid("session", "Field required")
                await self._update(self._input.updated(event.session.audio.input))
            case "input_audio_buffer.append":
                await self._append(event.audio)
            case "input_audio_buffer.commit":
                if not self._has_audio:
                    cause = "no audio has been appended since the last commit"
                    raise ApiError(400, "input_audio_buffer_commit_empty", cause)
                await self._commit()
            case "input_audio_buffer.clear":
                await self._clear()

    async def _update(self, asked: Input) -> None:
        options = await self._engine.read(self._resolved, asked)
        if asked.format != self._input.format:
            await self._take(self._converter.flush())
            self._converter = asked.format.converter()
        self._input, self._options = asked, options
        self._endpointer.options = vad_options(options, LIVE_VAD)
        await self._send("session.updated", session=self._described())

    async def _append(self, audio: str | None) -> None:
        if audio is None:
            raise invalid("audio", "Field required")
        try:
            data = base64.b64decode(audio, validate=True)
        except ValueError as error:
            raise invalid("audio", "must be base64") from error
        self._has_audio |= bool(data)
        step = SLICE_SECONDS * self._converter.bytes_per_second
        for start in range(0, len(data), step):
            if self._seconds <= self._engine.max_seconds:
                await self._take(self._converter.convert(data[start : start + step]))

    async def _take(self, samples: Samples) -> None:
        await self._enqueue(await self._ended_by(samples))
        if window := self._endpointer.open_utterance:
            await self._announce(window)
            self._open = _Utterance(self._item, window, self._options)
            if self._queue.empty():
                self._queue.put_nowait(None)

    async def _ended_by(self, samples: Samples) -> list[Window]:
        self._sample_count += len(samples)
        self._endpointer.append(samples)
        if not self._endpointer.has_step:
            return []
        return await self._engine.find_utterances(self._endpointer)

    async def _enqueue(self, ended: list[Window], *, by_commit: bool = False) -> None:
        for window in ended:
            self._open = None
            await self._announce(window)
            utterance = _Utterance(self._item, window, self._options)
            if self._input.turn_detection and not by_commit:
                end_ms = round(window.end * 1000)
                await self._send_of(
                    self._item, "input_audio_buffer.speech_stopped", audio_end_ms=end_ms
                )
                await self._end_item(window.end, utterance)
            else:
                await self._queue.put(utterance)

    async def _announce(self, window: Window) -> None:
        item = self._item
        if self._input.turn_detection and not item.is_announced:
            item.is_announced, item.start = True, window.start
            start_ms = round(window.start * 1000)
            await self._send_of(item, "input_audio_buffer.speech_started", audio_start_ms=start_ms)

    async def _commit(self) -> None:
        await self._take(self._converter.flush())
        await self._enqueue(self._endpointer.flush(), by_commit=True)
        self._has_audio = False
        await self._end_item(self._seconds)

    async def _clear(self) -> None:
        await self._ended_by(self._converter.flush())  # The stream's clock counts it all the same.
        self._endpointer.flush()
        self._item.is_cleared = True
        self._item, self._open, self._has_audio = _Item(self._seconds), None, False
        await self._send("input_audio_buffer.cleared")

    async def _end_item(self, end: float, last: _Utterance | None = None) -> None:
        item, previous = self._item, {"previous_item_id": self._previous_id}
        self._item, self._previous_id = _Item(end), item.id
        await self._send_of(item, "input_audio_buffer.committed", **previous)
        await self._send("conversation.item.added", item=_message(item), **previous)
        await self._send("conversation.item.done", item=_message(item), **previous)
        if last:
            await self._queue.put(last)
        await self._queue.put(_Commit(item, end))

    @property
    def _seconds(self) -> float:
        return self._sample_count / SAMPLE_RATE

    def _resolved(self, asked: Input) -> Options:
        return resolve_options(self._model, asked.options(self._defaults))

    def _described(self) -> dict[str, Any]:
        fields, vad = self._input.model_dump(exclude_none=True), self._endpointer.options
        if self._input.format.type != "audio/pcm":
            del fields["format"]["rate"]
        fields["transcription"] = fields.get("transcription", {}) | {"model": self._model_name}
        fields["turn_detection"] = self._input.turn_detection and {
            "type": "server_vad",
            "threshold": vad.threshold,
            "prefix_padding_ms": round(vad.speech_pad_seconds * 1000),
            "silence_duration_ms": round(vad.min_silence_seconds * 1000),
        }
        kind = {"type": "transcription", "object": "realtime.transcription_session"}
        return {**kind, "id": self._id, "audio": {"input": fields}}

    # From utterances to text

    async def _transcribe(self) -> None:
        while True:
            match await self._queue.get():
                case _Commit(item, end):
                    await self._complete(item, end)
                case _Utterance() as utterance:
                    await self._decode(utterance, is_final=True)
                case None if self._open and self._queue.empty():
                    await self._decode(self._open, is_final=False)
            if warning := self._decoder.lag.take_warning():
                await self._send_error(ApiError(503, "falling_behind", warning))
            self._queue.task_done()

    async def _decode(self, utterance: _Utterance, *, is_final: bool) -> None:
        item, window, options = utterance
        if item.is_cleared:
            return
        plan = self._decoder.final_pass if is_final else self._decoder.partial_pass
        try:
            is_quick = not is_final and self._decoder.streams(options)
            decoding = (
                plan(window, options)
                if is_quick
                else await self._engine.read(plan, window, options)
            )
            if decoding is None:
                return
            work, engine = decoding.work, self._engine
            running = engine.advance(work) if isinstance(work, Stream) else engine.decode(work)
            update = self._decoder.accept(decoding, await running)
        except Exception as error:
            if is_final:  # What spoils a partial pass either passes or shows in the final one.
                item.error = ApiError.of(error)
                if not isinstance(error, AsrError):
                    logger.exception(f"An utterance of a live stream failed: {error!r}")
            return
        if update and not item.is_cleared:
            await self._show(item, update)

    async def _show(self, item: _Item, update: LiveUpdate) -> None:
        if delta := continuation(item.shown, update.text):
            delta = delta if item.shown else separator(item.text, delta) + delta
            item.shown += delta
            await self._send_of(item, f"{TRANSCRIPTION}.delta", content_index=0, delta=delta)
        if update.is_final:
            item.finals.append(update)
            item.shown = ""
            if update.text:
                item.text += separator(item.text, update.text) + update.text

    async def _complete(self, item: _Item, end: float) -> None:
        if item.error:
            failed = f"{TRANSCRIPTION}.failed"
            await self._send_of(item, failed, content_index=0, **item.error.body())
            return
        segments = [segment for final in item.finals for segment in final.segments]
        codes = dict.fromkeys(segment.language for segment in segments if segment.language)
        fields: dict[str, Any] = {
            "transcript": item.text,
            "usage": {"type": "duration", "seconds": round(end - item.start, 3)},
            "languages": [{"code": code} for code in codes],
            "start": segments[0].start if segments else round(item.start, 3),
            "end": segments[-1].end if segments else round(end, 3),
        }
        for name in ("missing", "doubtful"):
            if spans := [vars(span) for final in item.finals for span in getattr(final, name)]:
                fields[name] = spans
        await self._send_of(item, f"{TRANSCRIPTION}.completed", content_index=0, **fields)

    # Sending

    async def _send(self, kind: str, **fields: Any) -> None:
        if WebSocketState.DISCONNECTED in (
            self._socket.client_state,
            self._socket.application_state,
        ):
            raise WebSocketDisconnect
        event = {"type": kind, "event_id": _new_id("event"), **fields}
        try:
            async with asyncio.timeout(STALL_SECONDS):
                await self._socket.send_text(json.dumps(event))
        except TimeoutError as error:  # The client has stopped reading.
            raise WebSocketDisconnect from error

    async def _send_of(self, item: _Item, kind: str, **fields: Any) -> None:
        await self._send(kind, item_id=item.id, **fields)

    async def _send_error(self, error: ApiError, event_id: object = None) -> None:
        cause = {"event_id": event_id if isinstance(event_id, str) else None}
        await self._send("error", error=error.body()["error"] | cause)


def _message(item: _Item) -> dict[str, Any]:
    return {
        "id": item.id,
        "object": "realtime.item",
        "type": "message",
        "status": "completed",
        "role": "user",
        "content": [{"type": "input_audio", "transcript": None}],
    }
