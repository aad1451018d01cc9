"""Turns bindings.def and the public headers into the module's C tables and its type stubs."""
