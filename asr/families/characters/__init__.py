"""The models that `asr train` makes, which write characters."""
