"""Whisper's published weights and prompt convention, on our classes."""

# The names that stand for Hugging Face ids. They are looked up before torch is imported.
SHORT_NAMES = {
    name: f"openai/whisper-{name}"
    for size in ("tiny", "base", "small", "medium")
    for name in (size, f"{size}.en")
} | {
    "large-v2": "openai/whisper-large-v2",
    "large-v3": "openai/whisper-large-v3",
    "large": "openai/whisper-large-v3",
    "large-v3-turbo": "openai/whisper-large-v3-turbo",
    "turbo": "openai/whisper-large-v3-turbo",
}
