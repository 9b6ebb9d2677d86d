"""Voice activity detection: where the speech is, and how it is cut into windows."""
