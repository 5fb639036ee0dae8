"""Records on disk, and building with them."""

import json
import shutil
from pathlib import Path
from threading import Thread
from zlib import crc32

import numpy as np
import pytest
from support.tuning import check_product, product

import rx
from rx import te
from rx.tir import Schedule
from rx.tune import Machine, Record, Records, _records


def split_by(factor, seconds, kernel=None):
    sch = Schedule(kernel or product())
    sch.split(sch.get_loops(sch.prepare_stages()[0])[0], [None, factor])
    return Record(_records.steps_in(sch.trace), {}, seconds)


def stored(folder, *records):
    for record in records:
        Records(folder).add(key := Machine().key(product()), record)
    return folder / f"{key}.records"


def times(folder):
    return [record.seconds for record in Records(folder).of(product())]


def as_line(fields):
    return b"\n%08x %s" % (crc32(text := json.dumps(fields).encode()), text)


def test_records_go_by_structure_target_and_threads(tmp_path, monkeypatch):
    stored(tmp_path, split_by(2, 3.0), split_by(3, 2.0), split_by(2, 1.0))
    records = Records(tmp_path)
    assert [r.seconds for r in records.of(product(name="D").with_attr("x", 1))] == [1, 2]
    assert records.of(product(25)) == records.of(product(), "cuda") == []
    monkeypatch.setenv("RX_NUM_THREADS", "3")
    assert records.of(product()) == []
    with pytest.warns(RuntimeWarning, match="number of threads"):
        rx.build(product(), tuning=records)


def test_a_damaged_or_torn_line_loses_nothing_else(tmp_path):
    path = stored(tmp_path, split_by(2, 1.0), split_by(3, 2.0), split_by(4, 3.0))
    junk = b"".join([b"\n\xff\x00", as_line([]), as_line({"version": 1, "steps": 3})])
    path.write_bytes(junk + path.read_bytes().replace(b": 1.0", b": 0.1")[:-9])
    stored(tmp_path, split_by(6, 4.0))
    assert times(tmp_path) == [2, 4]


def test_writers_at_once_lose_nothing(tmp_path):
    steps = split_by(2, 1.0).steps
    records = [Record(steps.replace("2]", f"{n}]", 1), {}, float(n)) for n in range(1, 201)]
    writers = [Thread(target=stored, args=(tmp_path, *records[n::4])) for n in range(4)]
    for act in (Thread.start, Thread.join):
        list(map(act, writers))
    (path,) = tmp_path.iterdir()
    assert sorted(r.seconds for r in Records(tmp_path)._read(path.stem)) == list(range(1, 201))


def test_a_full_file_takes_only_new_bests(tmp_path, monkeypatch):
    path = stored(tmp_path, split_by(2, 3.0))
    monkeypatch.setattr(_records, "MOST_BYTES", 2 * path.stat().st_size)
    for factor, is_best in ((3, False), (4, True), (6, True)):
        Records(tmp_path).add(path.stem, split_by(factor, 8 / factor), is_best)
    assert times(tmp_path) == [2, 3]


def test_a_file_beyond_the_limit_is_refused(tmp_path):
    with stored(tmp_path, split_by(2, 3.0)).open("r+b") as file:
        file.truncate(_records.MOST_BYTES + 1)
    with pytest.raises(rx.ArgumentError, match="more than 16,777,216 bytes"):
        rx.build(product(), tuning=tmp_path)


def test_version_1_keeps_opening_and_a_later_one_is_refused(tmp_path):
    path = tmp_path / f"{Machine().key(product())}.records"
    shutil.copy(Path(__file__).with_name("version1.records"), path)
    lib = rx.build(product(), tuning=tmp_path)
    assert "T.grid(8, 3, 40, 16)" in lib.as_text()
    check_product(lib)
    path.write_bytes(as_line({"version": 2}))
    with pytest.raises(rx.UnsupportedError, match="version 2"):
        times(tmp_path)


def test_a_forged_record_runs_nothing_and_changes_no_result(tmp_path):
    square = product(16, 16, 16)

    def forged(step):
        step(sch := Schedule(square))
        return _records.steps_in(sch.trace)

    code = f"__import__('os').mkdir({str(tmp_path / 'ran')!r})"
    for steps in (
        forged(lambda sch: sch.transform_layout("C", ("read", 0), lambda i, k: (k, i))),
        forged(lambda sch: sch.annotate("C", "pragma_import_llvm", "")),
        forged(lambda sch: sch.parallel(sch.get_loops("C")[0])).replace('["l1"]', '["l3"]'),
        json.dumps([[["GetLoops", [code], [], []]], []]),
    ):
        Records(tmp_path).add(Machine().key(square), Record(steps, {}, 1.0))
    with pytest.warns(RuntimeWarning, match="no kernel"):
        assert rx.build(square, tuning=tmp_path).ir_module["main"].body is square.body
    assert not (tmp_path / "ran").exists()


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(rx.ArgumentError, match="no folder"):
        rx.build(product(), tuning=tmp_path / "typo")


def test_a_tuned_kernel_refuses_arrays_that_overlap():
    x = te.placeholder((8,))
    kernel = te.create_prim_func([x, te.compute((8,), lambda i: x[7 - i])])
    (records := Records()).add(Machine().key(kernel), split_by(2, 1.0, kernel))
    with pytest.raises(rx.ArgumentError, match="share no memory"):
        rx.build(kernel, tuning=records)(same := np.ones(8, "float32"), same)


def test_a_promise_for_the_sizes_that_were_tuned_is_not_kept_for_others():
    a = te.placeholder((te.var("n"),))
    kernel = te.create_prim_func([a, te.compute(a.shape, lambda i: a[i] + 1, name="B")])
    for is_promised in (False, True):
        sch = Schedule(kernel)
        sch.split(*sch.get_loops("B"), [None, 8], disable_predication=is_promised)
        record = Record(_records.steps_in(sch.trace), {"n": 64}, 1.0)
        assert (_records.replayed(kernel, record) is None) == is_promised
