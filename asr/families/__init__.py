"""The kinds of model that run on our classes, each in its own folder."""
