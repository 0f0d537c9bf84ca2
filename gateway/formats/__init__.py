"""Client formats. Each decodes to the unified request and encodes from the unified events, without I/O."""
