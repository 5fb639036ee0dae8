"""The options `--layer` and `--fold`."""

from __future__ import annotations

from argparse import ArgumentParser


def add_layer_option(parser: ArgumentParser) -> None:
    parser.add_argument("--layer", metavar="NAME", help="take only a layer such as encoder.layer.0")


def add_fold_option(parser: ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--fold",
        metavar="WHICH",
        type=_fold,
        help="show layers as single calls: auto for as many as it takes to fit a page, none, "
        f"a depth, or names such as 'h.*.mlp,embeddings' (default: {default})",
    )


def _fold(text: str) -> bool | int | list[str]:
    if text in ("auto", "none"):
        return text == "auto"
    return int(text) if text.isdecimal() else text.split(",")
