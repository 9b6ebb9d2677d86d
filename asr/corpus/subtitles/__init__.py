"""Corpora from subtitles: reading the cues, cleaning them, and fitting their times to speech."""
