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
    unchecked_threshold: float = 0.88  # The confidence that a model with no such evidence needs
    no_speech_threshold: float = 0.6  # The model's own probability, where nothing stands out


DEFAULT_VAD = VadOptions()
