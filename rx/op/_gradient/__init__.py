"""How a gradient passes back through one call. Everything here builds nests, and binds nothing.

Primitives have rules. Any other operator gets one from its definition.
"""
