"""Quick ways to do what plain torch does. Each is probed once, and has a plain fallback."""
