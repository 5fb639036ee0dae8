"""Errors, hints and hovers are those of the language server."""

from playwright.sync_api import expect

from rx.lsp import Document

SCRIPT = """@R.function
def main(x: R.Tensor(("n", 3), "float32")):
    y = R.concat([x, x])
    z = R.sum(y, axis=1)
    return z
"""


def test_hints_follow_typing(site):
    site.open(script=SCRIPT)
    assert site.hints() == [": (n * 2, 3) float32", ": (n * 2,) float32"]
    site.write(SCRIPT.replace("axis=1)\n    return z\n", "axis="))
    site.page.keyboard.type("0)\nreturn z")
    assert site.settle().hints() == [": (n * 2, 3) float32", ": (3,) float32"]
    expect(site.result).to_contain_text('z: R.Tensor((3,), dtype="float32")')


def test_every_error_is_listed_with_its_remedy_and_leads_to_its_place(site):
    wrong = SCRIPT.replace("R.concat([x, x])", "R.relu(x)").replace("y, axis=1", "x, axis=5")
    site.open(script=wrong)
    problems = site.page.locator("#script .problems li")
    first, second = Document(wrong).diagnostics()
    expect(problems).to_contain_text([first.remedy, second.message])
    expect(site.failure).to_contain_text("did you mean `R.nn.relu`?")
    site.button("Line 3").click()
    site.page.keyboard.press("ArrowRight")
    site.page.keyboard.type(".nn")
    expect(problems).to_contain_text([second.message])
    expect(problems).to_have_count(1)


def test_a_quick_fix_is_one_press(site):
    site.open(script=SCRIPT.replace("R.concat([x, x])", "R.relu(x)"))
    site.page.locator("#script .problems").get_by_role("button", name="R.nn.relu").click()
    expect(site.settle().editor()).to_contain_text("= R.nn.relu(x)")
    expect(site.page.locator("#script .problems li")).to_have_count(0)


def test_columns_are_right_after_wide_characters(site):
    site.open(script=SCRIPT.replace("y = R.concat([x, x])", '"😀é😀"; y = x + x; w = R.nope(x)'))
    expect(site.page.locator("#script .cm-lintRange-error")).to_have_text("R.nope")
    expect(site.editor()).to_contain_text('😀"; y: (n, 3) float32 = x + x')


def test_a_half_typed_program_keeps_its_last_result_faded(site):
    site.open(script=SCRIPT).write(SCRIPT.replace("axis=1)", "axis="))
    expect(site.failure).to_be_visible()
    assert site.hints() == [": (n * 2, 3) float32", ": (n * 2,) float32"]
    expect(site.result).to_have_class("stale")
    expect(site.result).to_contain_text("R.sum(y, axis=[1]")
    site.write(SCRIPT)
    expect(site.failure).to_be_hidden()
    expect(site.result).not_to_have_class("stale")


def test_other_work_inherits_no_hints(site):
    site.open(script=SCRIPT).open(script=SCRIPT.replace("axis=1)", "axis="))
    assert ": (n * 2,) float32" not in site.hints()


def test_hovering_by_mouse_and_by_keyboard(site):
    site.open(script=SCRIPT)
    tooltip = site.page.locator("#script .hover")
    site.editor().get_by_text("concat").hover()
    expect(tooltip).to_contain_text("R.concat(tensors")
    site.page.mouse.move(0, 0)
    expect(tooltip).to_be_hidden()
    site.editor().focus()
    for key in ("ControlOrMeta+End", "ArrowLeft", "ArrowLeft", "F1"):
        site.page.keyboard.press(key)
    expect(tooltip).to_contain_text('z: R.Tensor((n * 2,), dtype="float32")')
    site.page.keyboard.press("Escape")
    expect(tooltip).to_be_hidden()


def test_the_second_program_has_them_too(site):
    site.open(view="compare", other=SCRIPT.replace("R.sum", "R.summ"))
    assert site.hints("other") == [": (n * 2, 3) float32"]
    expect(site.page.locator("#other .problems")).to_contain_text("did you mean `R.sum`?")
    expect(site.failure).to_contain_text("other.py:4")
