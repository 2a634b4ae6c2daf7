"""Anthropic, Gemini and Bedrock through Pydantic AI's model layer. Its modules are slow to import: use a thread."""
