"""Which model writes each window, when the one that writes cannot tell its language.

A small Whisper identifies the language first. It also says whether a doubtful sound is speech.
"""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

from asr.errors import AsrError
from asr.families.base import SpeechModel
from asr.families.hub import GENERAL_MODEL, IDENTIFIER_MODEL, specialist_for
from asr.transcription.batching import in_batches
from asr.transcription.decoding import DecodingRequest, DecodingResult, identify
from asr.transcription.languages import LanguagePrior, split_by_language
from asr.transcription.options import Options
from asr.vad.chunking import LONG_GAP_FRAMES
from asr.vad.frames import frames_in

# The identifier takes one short clip of Japanese in eight for a European language. But it then
# leaves this much to the others, and the model that writes is unsure of its text.
SUSPECT_PROBABILITY = 0.1


class Router:
    """Models are loaded, and so downloaded, when they are first needed."""

    def __init__(self, load: Callable[[str], SpeechModel], only: SpeechModel | None = None) -> None:
        """With `only`, that model writes everything. Otherwise the best for each language does."""
        self.only, self._load = only, load
        self._models: dict[str, SpeechModel] = {}
        self._loading = threading.Lock()

    @property
    def identifier(self) -> SpeechModel:
        try:
            return self._model(IDENTIFIER_MODEL)
        except AsrError as error:
            remedy = ". With --language it is not needed" if self.only else ""
            raise AsrError(f"{error}. That model identifies the language{remedy}") from error

    def writer(self, language: str | None, task: str) -> SpeechModel:
        specialist = specialist_for(language) if task == "transcribe" else None
        return self.only or self._model(specialist or GENERAL_MODEL)

    def identified(
        self, requests: Sequence[DecodingRequest], priors: Sequence[LanguagePrior]
    ) -> list[list[DecodingRequest]]:
        """What takes the place of each request: its parts, each with its language."""
        parts: list[list[DecodingRequest]] = [[] for _ in requests]
        waiting = []
        for index, request in enumerate(requests):
            if self._needs_identifying(request):
                waiting += [(index, part) for part in self._identifiable(request)]
            else:
                parts[index].append(request)
        while waiting:
            indices, asked = zip(*waiting, strict=True)
            results = in_batches(identify, self.identifier, asked)
            pairs = [
                (result, priors[index]) for index, result in zip(indices, results, strict=True)
            ]
            for result, prior in pairs:
                prior.count_result(result)
            waiting = []
            for index, pair, split in zip(
                indices, pairs, split_by_language(self.identifier, pairs), strict=True
            ):
                waiting += [(index, part) for part in split]
                if not split:
                    whole, part = requests[index], self._settled(*pair)
                    window = whole.window if whole.exact else part.window
                    parts[index].append(replace(part, window=window, padding=whole.padding))
        return [sorted(found, key=lambda request: request.window.start) for found in parts]

    def joined(self, requests: Sequence[DecodingRequest]) -> list[DecodingRequest]:
        """One chunk's requests, in windows as long as a specialist reads best."""
        joined = list(requests[:1])
        for request in requests[1:]:
            if self._can_join(joined[-1], request):
                joined[-1] = replace(joined[-1], window=joined[-1].window + request.window)
            else:
                joined.append(request)
        return joined

    def _can_join(self, first: DecodingRequest, second: DecodingRequest) -> bool:
        language, task = first.options.language, first.options.task
        if task != "transcribe" or not (self.only or specialist_for(language)):
            return False
        # A window that is in any doubt has to be judged alone.
        are_sure = all(
            request.window.is_certain and not request.suspected_language
            for request in (first, second)
        )
        gap = second.window.frames[0] - first.window.frames[-1]
        seconds = first.window.seconds + second.window.seconds
        return (
            are_sure
            and (first.options, first.channel) == (second.options, second.channel)
            and 0 < gap <= LONG_GAP_FRAMES
            and seconds <= self.writer(language, task).quick_window_seconds
        )

    def _identifiable(self, request: DecodingRequest) -> list[DecodingRequest]:
        """Parts that fit the identifier's window. One that must stay whole goes by its opening."""
        windows, most = [request.window], frames_in(self.identifier.window_seconds)
        if request.window.seconds > self.identifier.window_seconds:
            window, middle = request.window, len(request.window) // 2
            cut = window.split_between(middle - most // 8, middle + most // 8)
            windows = [window[:most]] if request.exact else list(cut)
        return [replace(request, window=window, padding="least") for window in windows]

    def _needs_identifying(self, request: DecodingRequest) -> bool:
        options = request.options
        if self.only:
            return options.language is None
        if not _may_go_to_a_specialist(options):
            return False  # The general model tells languages and sounds apart better by itself.
        return options.language is None or (options.vad and not request.window.is_certain)

    def handed_over(self, result: DecodingResult) -> DecodingRequest | None:
        """The request for the general model, if a specialist met a language that it lacks."""
        if self.only or not result.is_foreign:
            return None
        request = result.request.hinted.request if result.request.hinted else result.request
        options = replace(request.options, language=None)
        return replace(request, options=options, suspected_language=None)

    def _settled(self, result: DecodingResult, prior: LanguagePrior) -> DecodingRequest:
        request, language, scores = result.request, result.language, result.language_scores or {}
        if scores:
            language = prior.choose(scores, request.window.speech_seconds)
        if not (self.only or specialist_for(language)):
            return request
        known = self.writer(language, request.options.task).tokenizer.languages
        foreign = {code: math.exp(score) for code, score in scores.items() if code not in known}
        is_suspect = sum(foreign.values()) > SUSPECT_PROBABILITY
        return replace(
            request,
            options=replace(request.options, language=language),
            identified=result,
            suspected_language=max(foreign, key=foreign.__getitem__) if is_suspect else None,
        )

    def _model(self, name: str) -> SpeechModel:
        with self._loading:
            if name not in self._models:
                self._models[name] = self._load(name)
            return self._models[name]


def _may_go_to_a_specialist(options: Options) -> bool:
    allowed = [options.language] if options.language else options.languages
    return options.task == "transcribe" and (not allowed or any(map(specialist_for, allowed)))
