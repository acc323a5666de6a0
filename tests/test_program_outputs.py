"""A program's several results appear together, or not at all."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

A = sp.random_array((300, 200), density=0.1, rng=0).tocsr()


@pytest.fixture(autouse=True)
def operand(folder):
    sp.save_npz("k.npz", A, compressed=False)


@pytest.mark.parametrize("output", ["a.npz", "z.npz"])
@pytest.mark.parametrize("way", ["memory", "blocks", "cluster"])
def test_a_saved_step_may_replace_an_operand(spcli, request, way, output):
    options = {"memory": "", "blocks": "--max-memory 50K"}.get(way)
    if options is None:
        options = f"--scheduler {request.getfixturevalue('cluster').scheduler_address}"
    spcli(f"eval B=A*2;A*3 A=k.npz --save B=k.npz -o {output} {options}")
    assert (sp.load_npz("k.npz") != 2 * A).nnz == (sp.load_npz(output) != 3 * A).nnz == 0


@pytest.mark.parametrize(
    ("failing", "message"),
    [
        ("-o z.npz --dtype int32 --max-memory 50K", "int32"),
        ("-o /dev/full --to npz", "spcli: /dev/full: No space left on device\n"),
    ],
)
def test_a_failure_replaces_nothing(refused, folder, failing, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    said = refused(f"eval A=A*2;B=A.T;A*3 A=k.npz --save A=k.npz --save B=b.h5:b {failing}")
    assert message in said and "k.npz" not in said
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_members_of_one_file(spcli):
    spcli("convert k.npz -o all.h5:old")
    spcli("eval B=A*2;A*3 A=all.h5:old --save B=all.h5:b -o all.h5:c")
    for member, factor in {"old": 1, "b": 2, "c": 3}.items():
        spcli(f"convert all.h5:{member} -o member.mtx")
        np.testing.assert_array_equal(
            scipy.io.mmread("member.mtx", spmatrix=False).toarray(), factor * A.toarray()
        )


def test_no_two_things_share_a_place(refused):
    assert "two results" in refused("eval B=A*2;A A=k.npz --save B=-")
    Path("job.txt").write_text("A * 2")
    assert "replace the program" in refused("eval -f job.txt A=k.npz --report job.txt")


@pytest.mark.parametrize("members", [("g/x", "g"), ("g", "g/x")])
def test_no_member_is_written_inside_another(refused, members):
    line = "eval B=A*2;A*3 A=k.npz --save B=m.h5:{} -o m.h5:{}".format(*members)
    assert "one inside the other" in refused(line)


def test_files_are_kept_when_the_pipe_closes_early(shell):
    sp.save_npz("big.npz", big := sp.random_array((900, 900), density=0.3, rng=0))
    shell("spcli eval 'B=A*2;A*3' A=big.npz --save B=b.npz --to mtx | head -1", status=141)
    assert (sp.load_npz("b.npz") != 2 * big).nnz == 0


def test_pipes_are_filled_in_any_order_by_one_writer(shell):
    writer = "for x in r q p; do cat k.npz > $x; done"
    shell(f"mkfifo p q r; ({writer}) & timeout 60 spcli concat p q r --threads 1 -o o.npz")
    assert sp.load_npz("o.npz").nnz == 3 * A.nnz
