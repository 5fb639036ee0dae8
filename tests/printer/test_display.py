"""Scripts and their differences, in a page."""

import re

import pytest
from support.pages import Page

import rx
from rx.script import R, from_source

MARKUP = "</pre><script>alert('x')</script>&lt;"
HARMLESS = {"details", "p", "pre", "span", "summary", "table", "td", "th", "tr"}


def chain(*operators, name="v"):
    lines = [f"{name}{i + 1} = R.{op}({name}{i})" for i, op in enumerate(operators)]
    head = f'@R.function(private=True)\ndef f({name}0: R.Tensor((4,), "float32")):'
    return from_source("\n ".join([head, *lines, f"return {name}{len(operators)}"]))


def code_lines(text):
    return [line for line in text.splitlines() if line and not line.startswith("# from")]


def mismatch(left, right):
    with pytest.raises(rx.MismatchError) as raised:
        rx.assert_structural_equal(left, right)
    return raised.value


@pytest.mark.parametrize(
    ("make", "summaries"),
    [
        (lambda: R.Tensor((4, "n"), "float32"), []),
        (lambda: rx.IRModule({"a": chain("exp"), "b": chain("sin")}), []),
        (lambda: chain(*["exp"] * 100), ["the rest (83 lines)"]),
        (
            lambda: rx.IRModule({"a": chain(*["exp"] * 70), "main": chain("sin")}),
            ["def a (73 lines)", "def main (4 lines)"],
        ),
    ],
)
def test_a_page_holds_the_whole_script_and_folds_a_long_one(make, summaries):
    node = make()
    html = node._repr_html_()
    assert code_lines(Page(html).text) == code_lines(node.script())
    assert Page(html).summaries == summaries
    assert '<span style="color:' in html
    assert html.count("<details open>") == ("def main (4 lines)" in summaries)


def test_colours_are_readable_on_light_and_dark():
    module = rx.IRModule({"f": chain("exp")})
    colours = set(re.findall(r"color:#(\w{6})", module._repr_html_()))
    assert len(colours) >= 4
    for colour in colours:
        channels = [((part / 255 + 0.055) / 1.055) ** 2.4 for part in bytes.fromhex(colour)]
        luminance = 0.2126 * channels[0] + 0.7152 * channels[1] + 0.0722 * channels[2]
        assert min(1.05 / (luminance + 0.05), (luminance + 0.05) / 0.05) >= 4, colour


@pytest.mark.parametrize("length", [1, 70, 4000])  # Whole, folded, and too long for colour.
def test_strings_and_names_stay_text(length):
    function = chain(*["exp"] * length).with_attr("note", MARKUP)
    page = Page(rx.IRModule({MARKUP: function, "g": chain()})._repr_html_())
    assert page.tags <= HARMLESS and page.text.count(MARKUP) == 2


def test_strings_stay_text_in_a_diff():
    error = mismatch(*(chain().with_attr(MARKUP, MARKUP + end) for end in "ab"))
    error.remedy = MARKUP
    page = Page(error._repr_html_())
    assert page.tags <= HARMLESS and f"help: {MARKUP}" in page.text
    assert any(f"{MARKUP}a" in row[0] and f"{MARKUP}b" in row[-1] for row in page.rows)


def test_a_diff_pairs_lines_whatever_the_variables_are_called():
    start, end = ["exp"] * 30, ["tanh", *["cos"] * 30]
    html = mismatch(chain(*start, *end), chain(*start, "sin", *end, name="w"))._repr_html_()
    heading, *rows = Page(html).rows
    assert heading == ["left", "right"] and rows[0] == rows[-1] == ["⋯"] and len(rows) < 12
    operators = [[re.findall(r"= R\.(\w+)", cell) for cell in row] for row in rows[1:-1]]
    assert [row for row in operators if row[0] != row[1]] == [[[], ["sin"]]]


def test_a_diff_shows_a_line_that_only_reads_another_variable():
    left = chain("exp", "sin")
    html = mismatch(left, from_source(left.script().replace("sin(v1)", "sin(v0)")))._repr_html_()
    assert re.findall(r'underline">(\w+)<', html) == ["v1", "v0"]


def test_an_error_without_sides_still_displays():
    assert Page(rx.MismatchError("a < b")._repr_html_()).text.startswith("a < b")


def test_a_diff_underlines_an_extra_binding_but_not_the_line_opposite():
    html = mismatch(chain("exp", "sin", "cos"), chain("exp", "cos"))._repr_html_()
    assert re.findall(r'underline">[^<]* = R\.(\w+)', html) == ["sin"]
