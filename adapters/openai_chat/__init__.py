"""OpenAI's Chat Completions protocol, which most vendors and local servers speak."""
