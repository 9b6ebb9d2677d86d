"""Whisper's published weights and prompt convention, on our classes."""
