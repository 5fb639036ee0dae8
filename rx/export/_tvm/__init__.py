"""Rewriting a program so that it uses only what a release of TVM has."""
