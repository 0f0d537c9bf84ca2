"""Providers out: the unified request and events, the transport, and one module per wire protocol."""
