"""Reverse-mode differentiation of functions. `rx.op` says how it passes through one call."""
