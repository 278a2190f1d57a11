"""What arrives, what is refused, and what survives an interruption."""

import errno
import mmap
import os

import pytest

from core.transfer import plan, reading, sending, wire
from core.transfer.entries import BLOCK, CopyError
from core.transfer.progress import Progress
from tests.support.copying import copy, noise, snapshot

LARGE = noise(3 * BLOCK + 5)
SIZES = pytest.mark.parametrize("data", [b"small", LARGE], ids=["small", "large"])


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def target(tmp_path):
    return tmp_path / "target"


def fill(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


async def interrupted(source, target, **options):
    def all_but_the_second(real, partial, offset, block):
        return None if offset == BLOCK else real(partial, offset, block)

    outcome = await copy(source, target, write_block=all_but_the_second, **options)
    assert not outcome.complete


async def test_a_folder_arrives_with_every_name_mode_time_and_link(source, target, monkeypatch):
    monkeypatch.setattr(reading, "PAGE", 2)
    names = ["a b", "-rf", "100%2F", "new\nline", "é", os.fsdecode(b"\xff"), "x" * 255, "a\\..\\b"]
    fill(source, {f"d/{name}": os.fsencode(name) for name in names})
    fill(source, {"empty": b"", "d.e/block": noise(BLOCK), f"d/e/{'y' * 255}": LARGE, "ro/f": b"1"})
    (source / "hollow").mkdir(0o750)
    (source / "dangling").symlink_to(os.fsdecode(b"../nowhere\xfe"))
    (source / "loop").symlink_to(".")
    (source / "empty").chmod(0o751)
    (source / "ro").chmod(0o555)
    os.utime(source / "d/a b", ns=(0, -123_456_789))

    assert (await copy(source, target)).complete
    assert snapshot(target) == snapshot(source)


@pytest.mark.parametrize(
    ("origin", "to", "lands"),
    [
        ("source/f", "there", "there/f"),
        ("source/f", "there/g", "there/g"),
        ("source/f", "new/deep/", "new/deep/f"),
        ("source/f", "link-to-there", "there/f"),
        ("source/", "there", "there/source/f"),
        ("source/.", "there", "there/f"),
        ("source", "new/deep", "new/deep/f"),
        ("link-to-source", "there", "there/link-to-source/f"),
    ],
)
async def test_the_destination_is_read_as_cp_reads_it(tmp_path, source, origin, to, lands):
    fill(source, {"f": b"data"})
    (tmp_path / "there").mkdir()
    (tmp_path / "link-to-there").symlink_to("there")
    (tmp_path / "link-to-source").symlink_to("source")
    await copy(f"{tmp_path}/{origin}", f"{tmp_path}/{to}")
    assert (tmp_path / lands).read_bytes() == b"data"


@SIZES
async def test_setuid_and_setgid_are_dropped(source, target, data):
    source.write_bytes(data)
    source.chmod(0o6755)
    await copy(source, target)
    assert target.stat().st_mode & 0o7777 == 0o755


async def test_an_existing_private_folder_stays_private(source, target):
    fill(source, {"f": b"1"})
    target.mkdir(0o700)
    await copy(f"{source}/.", target, overwrite=True)
    assert target.stat().st_mode & 0o777 == 0o700


async def test_special_files_are_reported_refused_and_never_replaced(source, target):
    fill(source, {"f": b"1"})
    os.mkfifo(source / "pipe")
    assert "Left out:\n  pipe: it is a device, a pipe" in (await copy(source, target)).report
    assert os.listdir(target) == ["f"]
    for ends in [(source / "pipe", target), (target / "f", source / "pipe")]:
        with pytest.raises(CopyError, match="a pipe"):
            await copy(*ends, overwrite=True)
    assert (source / "pipe").is_fifo()


async def test_a_file_that_misstates_its_size_is_not_delivered_empty(target):
    assert "stated size" in (await copy("/proc/version", target)).report
    assert not target.exists()


@SIZES
async def test_a_different_file_stops_the_copy_before_anything_is_written(source, target, data):
    fill(source, {"a-new": b"1", "z": data})
    fill(target, {"source/z": data[:-1] + b"?"})
    before = snapshot(target)
    with pytest.raises(CopyError, match="z: it exists and differs"):
        await copy(source, target)
    assert snapshot(target) == before

    await copy(source, target, overwrite=True)
    assert snapshot(target / "source") == snapshot(source)


@SIZES
async def test_an_identical_file_is_skipped(source, target, data):
    source.write_bytes(data)
    target.write_bytes(data)
    before = snapshot(target)
    assert "Skipped 1 identical file" in (await copy(source, target)).report
    assert snapshot(target) == before


@SIZES
@pytest.mark.parametrize("has_links", [True, False])
async def test_a_file_that_appears_during_the_copy_is_kept(
    source, target, data, has_links, monkeypatch
):
    def appear(real, *args):
        target.write_bytes(b"theirs")
        return real(*args)

    def refuse(*args, **options):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    source.write_bytes(data)
    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    assert not (await copy(source, target, put=appear, commit=appear)).complete
    assert target.read_bytes() == b"theirs"
    target.unlink()
    await copy(source, target)
    assert target.read_bytes() == data


async def test_overwrite_never_swaps_a_folder_and_a_file(source, target):
    fill(source, {"one": b"1", "two/f": b"2"})
    fill(target, {"source/one/precious": b"3", "source/two": b"4"})
    with pytest.raises(CopyError, match=r"(?s)one: a folder is in the way.*two: a file is in"):
        await copy(source, target, overwrite=True)


@pytest.mark.parametrize(
    ("origin", "to"), [("d/f", "d/f"), ("d/f", "d"), ("d", "."), ("d", "l/x/y")]
)
async def test_copying_onto_or_into_itself_is_refused(source, origin, to):
    fill(source, {"d/f": b"1"})
    (source / "l").symlink_to("d")
    before = snapshot(source)
    with pytest.raises(CopyError, match="itself"):
        await copy(source / origin, source / to, overwrite=True)
    assert snapshot(source) == before


async def test_too_many_entries_are_refused_at_once(source, target, monkeypatch):
    monkeypatch.setattr(plan, "MOST_ENTRIES", 3)
    fill(source, dict.fromkeys("abcd", b""))
    with pytest.raises(CopyError, match="over 3 entries"):
        await copy(source, target)
    assert not target.exists()


async def test_many_small_files_share_a_few_requests(source, target):
    puts = []
    fill(source, {str(number): b"x" for number in range(600)})
    await copy(source, target, put=lambda real, *args: puts.append(1) or real(*args))
    assert (len(os.listdir(target)), len(puts)) == (600, 2)


async def test_a_repeat_sends_only_what_is_missing_into_the_same_new_folder(source, target):
    fill(source, {"small": b"1", "d/large": LARGE})
    await interrupted(source, target)
    assert not (target / "d/large").exists()

    await copy(source, target, progress=(progress := Progress()))
    assert (progress.sent, progress.resumed) == (BLOCK, len(LARGE) - BLOCK)
    assert snapshot(target) == snapshot(source)


@pytest.mark.parametrize(
    "changed",
    [b"?" + LARGE[1:], LARGE[: 2 * BLOCK + 1], LARGE + b"more", b"tiny"],
    ids=["edited", "shorter", "longer", "small"],
)
async def test_a_repeat_after_the_source_changed_delivers_the_new_one(source, target, changed):
    source.write_bytes(LARGE)
    target.write_bytes(b"old")
    await interrupted(source, target, overwrite=True)
    assert target.read_bytes() == b"old"

    source.write_bytes(changed)
    await copy(source, target, overwrite=True)
    assert target.read_bytes() == changed
    assert sorted(os.listdir(target.parent)) == ["source", "target"]


async def test_a_source_rewritten_after_listing_is_reported_and_the_rest_arrive(source, target):
    def rewrite(real, *args):
        fill(source, {"small": b"22", "large": LARGE + b"!"})
        return real(*args)

    fill(source, {"small": b"1", "large": LARGE, "steady": b"3"})
    outcome = await copy(source, target, begin=rewrite)
    assert not outcome.complete
    assert outcome.report.count("it changed while") == 2
    assert [path.name for path in target.glob("[!.]*")] == ["steady"]


async def test_a_change_that_leaves_no_trace_in_the_times_is_caught(source, target):
    def change_what_was_sent(real, partial, offset, block):
        mapping[offset] ^= 1
        return real(partial, offset, block)

    source.write_bytes(LARGE)
    with source.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:] = LARGE  # Only the first write to a page touches the file's times.
        outcome = await copy(source, target, write_block=change_what_was_sent)
    assert "it changed while" in outcome.report
    assert not target.exists()


@SIZES
async def test_bytes_damaged_on_the_way_are_not_delivered(source, target, data):
    def damage(real, *args):
        return [block._replace(data=block.data[::-1]) for block in real(*args)]

    source.write_bytes(data)
    assert "checksum does not match" in (await copy(source, target, read_blocks=damage)).report
    assert not target.exists()


@pytest.mark.parametrize("overwrite", [False, True])
async def test_every_operation_may_arrive_twice(source, target, overwrite):
    def twice(real, *args):
        real(*args)
        return real(*args)

    fill(source, {"d/small": b"1", "large": LARGE})
    (source / "link").symlink_to("d")
    hooks = {operation.__name__: twice for operation in wire.OPERATIONS}
    assert (await copy(source, target, overwrite, **hooks)).complete
    assert snapshot(target) == snapshot(source)


async def test_of_two_copies_to_one_name_the_later_wins_whole(source, target, tmp_path):
    async def overtaken(operation, *args):
        if operation.__name__ == "commit":
            await copy(other, target, overwrite=True)
        return await wire.here(operation, *args)

    other = tmp_path / "other"
    source.write_bytes(LARGE)
    other.write_bytes(LARGE[::-1])
    places = (plan.Place(overtaken, None, str(path)) for path in (source, target))
    assert "taken over" in (await sending.copy(*places, False, Progress())).report
    assert target.read_bytes() == LARGE[::-1]
