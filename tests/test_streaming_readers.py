"""Compressed files and archives, for readers that go once from front to back."""

import bz2
import io
import lzma
import shutil
import struct
import subprocess
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from spcli.formats import compression, compressors, spool, zip_writer

ZSTD = compression.codec("zst")
# Each of these stops at the end of the first stream.
DECODERS = {
    "gz": lambda: zlib.decompressobj(wbits=31),
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "zst": ZSTD.ZstdDecompressor,
}
JAVA = """
public class Members {
    public static void main(String[] paths) throws Exception {
        for (String path : paths) {
            var zip = new java.util.zip.ZipInputStream(new java.io.FileInputStream(path));
            for (var entry = zip.getNextEntry(); entry != null; entry = zip.getNextEntry())
                System.out.println(entry.getName() + " " + zip.readAllBytes().length);
        }
    }
}
"""


def first_stream(suffix, content):
    decoder = DECODERS[suffix]()
    plain = decoder.decompress(content)
    assert decoder.eof and not decoder.unused_data
    return plain


def members_in_order(content):
    """As cnpy reads them: by the local headers alone, with no zip64."""
    members, at = {}, 0
    while content[at : at + 4] == b"PK\3\4":
        version, flags, method, checksum, packed, size, name_length, extra_length = (
            struct.unpack_from("<4x3H4x3I2H", content, at)
        )
        start = at + 30 + name_length + extra_length
        member = content[start : start + packed]
        member = zlib.decompress(member, -15) if method else member
        assert (version, flags, checksum, size) == (20, 0, zlib.crc32(member), len(member))
        assert start % 64 == 0
        members[content[at + 30 :][:name_length].decode()] = member
        at = start + packed
    assert content[at : at + 4] == b"PK\1\2"
    return members


def members_by_directory(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("suffix", DECODERS)
def test_compressed_output_is_one_stream(spcli, suffix):
    np.save("d.npy", np.arange(1_200_000) // 500)  # more than a piece of any format
    spcli(f"convert d.npy --threads 3 -o x.npy.{suffix}")
    plain = first_stream(suffix, Path(f"x.npy.{suffix}").read_bytes())
    np.testing.assert_array_equal(np.load(io.BytesIO(plain)), np.load("d.npy"))
    spcli(f"diff d.npy x.npy.{suffix} --strict")


@pytest.mark.parametrize("suffix", DECODERS)
@pytest.mark.parametrize("size", [0, 1, 100, 101, 20_000])
def test_any_number_of_pieces(monkeypatch, suffix, size):
    for name in ("DEFLATE_PIECE", "BZIP2_PIECE", "XZ_PIECE"):
        monkeypatch.setattr(compressors, name, 100)
    plain = np.random.default_rng(size).integers(0, 9, size, np.uint8).tobytes()
    assert first_stream(suffix, b"".join(compressors.COMPRESSORS[suffix]([plain]))) == plain


def test_bzip2_of_runs_that_grow_when_encoded():
    plain = b"aaaabbbb" * (compressors.BZIP2_PIECE // 8 + 1)
    assert first_stream("bz2", b"".join(compressors.COMPRESSORS["bz2"]([plain]))) == plain


def test_zstandard_that_starts_with_a_skippable_frame(spcli):
    text, content = Path("a.mtx").read_bytes(), b""
    for frame in (ZSTD.compress(text[:999]), ZSTD.compress(text[999:])):
        content += struct.pack("<3I", 0x184D2A50, 4, len(frame)) + frame  # as pzstd does
    Path("packed").write_bytes(content)
    spcli("diff packed a.mtx --strict")


@pytest.mark.parametrize("compress", ["", "--compress"])
def test_npz_has_its_sizes_in_front_wherever_it_goes(shell, compress):
    line = f"spcli convert a.mtx -q --to npz {compress}"
    shell(f"""{line} -o named; {line} > redirected; {line} | cat > piped; {line} >> appended
        (echo; {line}) > shifted; {line} -o x.gz; {line} > /dev/null""")
    content = Path("named").read_bytes()
    assert members_in_order(content) == members_by_directory("named")
    assert len(members_in_order(content)) == 6 and b"PK\6\6" not in content
    for path in ("redirected", "piped", "appended"):
        assert Path(path).read_bytes() == content
    assert Path("shifted").read_bytes() == b"\n" + content
    assert first_stream("gz", Path("x.gz").read_bytes()) == content


def test_a_member_too_large_to_hold_waits_on_disk(spcli, monkeypatch):
    monkeypatch.setattr(spool, "FREE_SHARE", 1 << 62)
    for path in ("x.npz", "x.npz.gz"):
        spcli(f"convert a.mtx --layout coo -o {path}")
    assert first_stream("gz", Path("x.npz.gz").read_bytes()) == Path("x.npz").read_bytes()


def test_zip64_only_for_the_members_that_need_it(spcli, monkeypatch):
    spcli("convert a.mtx -o plain.npz")
    monkeypatch.setattr(zip_writer, "ZIP64_FROM", 6000)
    spcli("convert a.mtx -o large.npz")
    assert members_by_directory("large.npz") == members_by_directory("plain.npz")
    with zipfile.ZipFile("large.npz") as archive:
        extras = {entry.filename: len(entry.extra) for entry in archive.infolist()}
    assert (extras["data.npy"], extras["shape.npy"]) == (20, 12)  # two sizes; one offset
    assert sp.load_npz("large.npz").nnz == 1216
    spcli("diff large.npz a.mtx")


@pytest.mark.skipif(not shutil.which("javac"), reason="needs a Java development kit")
def test_java_reads_npz_as_a_stream(spcli, shell, monkeypatch):
    shell("spcli convert a.mtx --to npz | cat > piped.npz")
    spcli("convert a.mtx --compress -o packed.npz")
    monkeypatch.setattr(zip_writer, "ZIP64_FROM", 6000)
    spcli("convert a.mtx -o large.npz")
    Path("Members.java").write_text(JAVA)
    listed = subprocess.check_output(["java", "Members.java", *Path().glob("*.npz")], text=True)
    members = members_by_directory("piped.npz")
    assert listed.splitlines() == 3 * [f"{name} {len(x)}" for name, x in members.items()]
