from rx.lsp import Document


def test_a_mistake_and_a_hint():
    document = Document(
        '@R.function\ndef f(x: R.Tensor(("n * 2", "n"), "int8")):\n    y = x + x\n    return R.ad(y)\n'
    )
    assert [d.remedy for d in document.diagnostics()] == ["did you mean `R.add`?"]
    assert [hint.label for hint in document.hints()] == [": (n * 2, n) int8"]
    assert "bound by dimension 1 of `x`" in document.hover(2, 4).markdown
