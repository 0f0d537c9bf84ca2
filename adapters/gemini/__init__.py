"""Google's Gemini protocol, at AI Studio and on Vertex."""
