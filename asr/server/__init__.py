"""A model behind OpenAI's audio API, with a page for trying it."""
