"""Labelling tasks with a model behind an OpenAI-compatible endpoint. Only `endpoint` imports `openai`."""
