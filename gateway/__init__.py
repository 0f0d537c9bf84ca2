"""HTTP in: handlers, admission, routing, the relay and the client formats."""
