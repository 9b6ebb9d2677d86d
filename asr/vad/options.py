"""Every threshold of speech detection. Nothing here needs torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VadOptions:
    """Users set the first three."""

    # Silero's probabilities are rescaled so that this one becomes 0.5. The other thresholds are
    # on that scale, so they all move with it.
    threshold: float = 0.5
    min_silence_seconds: float = 1.0  # A shorter pause is never taken out.
    speech_pad_seconds: float = 0.5  # Kept on each side of speech

    # Speech needs this mean over a syllable. Near such speech, a far fainter sign of it is kept.
    onset_threshold: float = 0.6
    faint_threshold: float = 0.12
    neg_threshold: float = 0.35  # Below it, a frame is part of a pause.
    likely_threshold: float = 0.7  # Frames above it that get no text count as skipped speech.
    certain_threshold: float = 0.92  # Music and noise seldom stay above it.

    # A run of frames above the first is speech if the detector's short memory passes the second,
    # soon after its long memory passed the third.
    run_threshold: float = 0.3
    short_memory_threshold: float = 0.8
    long_memory_threshold: float = 0.9
    # Where only the short memory was certain, it can say no more than this, and the model decides.
    short_memory_ceiling: float = 0.82

    # The contrast of speech that is a little fainter than the noise, and of speech that stands out
    min_contrast: float = 1.35
    clear_contrast: float = 4.0

    # A window's confidence, less this weight times the model's evidence against speech, must
    # reach the threshold. Lower ones let barks and sneezes through, and higher lose words in noise.
    confidence_threshold: float = 0.66
    model_weight: float = 0.7
    # The weight where the model's likeliest language is below this threshold
    no_language_weight: float = 1.3
    no_language_threshold: float = 0.45
    # A model with no such evidence needs this confidence, or else this much speech.
    unchecked_threshold: float = 0.88
    unchecked_seconds: float = 4.0
    no_speech_threshold: float = 0.6  # The model's own probability, where nothing stands out

    # A sneeze or a cough stands out by this contrast. Weighted by power, its probability of speech
    # is below the first threshold and, with its periodicity added, below the second.
    burst_contrast: float = 6.0
    burst_threshold: float = 0.93
    voiced_burst_threshold: float = 1.37
    unvoiced_threshold: float = 0.33  # Of periodicity, where the model finds no language
    # Notes of music stand out less than this, and their partials correlate so well over two frames.
    steady_contrast: float = 2.0
    steadiness_threshold: float = 0.53
    # Either is a word after all at this confidence of the detector, or of the model in a language.
    word_threshold: float = 0.99
    language_threshold: float = 0.7


DEFAULT_VAD = VadOptions()
# In a live stream the shortest pause ends an utterance. Less gives text sooner, with less context.
LIVE_VAD = VadOptions(min_silence_seconds=0.7)
