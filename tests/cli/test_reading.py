"""The commands for reading a large model."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support.layered import stack

import rx


@pytest.fixture(autouse=True)
def model(rx_):
    rx.save(stack(20), "m.rx")


def test_summary(rx_):
    code, out, _ = rx_("summary m.rx --dim n=1000")
    assert code == 0 and "2,560,000 (2.6 M)" in out and "model_layers_19" in out
    assert "128 * n" in rx_("summary m.rx --layer model.layers.3")[1]
    assert rx_("summary m.rx --dim m=1")[0] == 2


def test_print_and_viz_select_and_fold(rx_):
    for command in "print", "viz":
        assert "model_layers_4" not in rx_(f"{command} m.rx --layer model.layers.3")[1]
        assert "mlp_act" not in rx_(f"{command} m.rx --fold auto")[1]
        assert "mlp_act" not in rx_(f"{command} m.rx --fold model.layers.*.mlp,model.embed")[1]
        assert "mlp_act" in rx_(f"{command} m.rx --fold none")[1]
        assert "depth" in rx_(f"{command} m.rx --fold 0")[2]
    assert "mlp_act" in rx_("print m.rx")[1] and "mlp_act" not in rx_("viz m.rx")[1]


@pytest.mark.parametrize("option", ["--layer model.embed", "--fold 1"])
def test_a_part_does_not_replace_the_whole(rx_, option):
    Path("m.py").write_text(text := stack(1).script())
    assert rx_(f"print m.py {option} -o m.py")[0] == 2 and Path("m.py").read_text() == text


@pytest.mark.parametrize("line", ["print w.rx", "opt w.rx --passes Normalize", "convert w.rx -"])
def test_weights_go_to_a_pipe_but_not_to_a_terminal(rx_, monkeypatch, line):
    data = rx.const(np.arange(5000, dtype="float32"))
    main = rx.BlockBuilder().normalize(rx.Function([], data + 1.0, data.struct_info))
    rx.save(mod := rx.IRModule({"main": main}), "w.rx")
    _, out, err = rx_(line)
    rx.assert_structural_equal(rx.script.from_source(out), mod)
    assert not err
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    _, out, err = rx_(line)
    assert len(out) < 600 and 'R.const(..., "float32", shape=(5000,))' in out
    assert "1 large constant is left out" in err


def test_diff_lists_all(rx_):
    changed = stack(20, change=lambda name, x: rx.op.sin(*x.args) if name.endswith("act") else x)
    rx.save(changed, "n.rx")
    code, out, _ = rx_("diff m.rx n.rx")
    assert code == 1 and "20 differences" in out and out.count("\n+ ") == 20
