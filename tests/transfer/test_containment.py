"""Whatever a source says, only the destination changes. Every name stays inside the test's folder."""

import asyncio
import contextlib
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from core.transfer import partials, writing
from core.transfer.entries import BLOCK, Block, CopyError, Entry, Root, checksum, encode
from core.transfer.reading import Source
from tests.support.copying import copy, snapshot

STEPS = ["a", "b", "planted", "planted-file", "victim", "outside", "..", "%2E%2E", ".", "", "%00"]
paths = st.one_of(
    st.builds(
        str.join,
        st.sampled_from(["/", "%2F"]),
        st.lists(st.sampled_from(STEPS), min_size=1, max_size=3),
    ),
    st.sampled_from(
        ["a", "a/victim", "planted/victim", "planted-file", "OUTSIDE/victim", "../outside/x"]
    ),
)
listings = st.lists(
    st.tuples(
        paths,
        st.sampled_from(["file", "large", "folder", "link"]),
        st.sampled_from(["OUTSIDE", "OUTSIDE/victim", "..", "%00"]),
    ),
    max_size=5,
)
THROUGH_A_SENT_LINK = [("a", "link", "OUTSIDE"), ("a", "folder", ".."), ("a/victim", "file", "..")]
THROUGH_OLD_LINKS = [("planted", "folder", ".."), ("planted/victim", "large", "..")]
ONTO_AN_OLD_LINK = [("planted-file", "file", "..")]


def block_of(size):
    return Block(checksum(b"x" * size), b"x" * size)


@contextlib.contextmanager
def watched(listing):
    """A destination with links out of it, and a check that all around it stays as it was."""
    with tempfile.TemporaryDirectory() as scratch:
        target, outside = Path(scratch, "1/2/3/target"), Path(scratch, "1/2/3/outside")
        target.mkdir(parents=True)
        outside.mkdir()
        (outside / "victim").write_bytes(b"safe")
        (target / "planted").symlink_to(outside)
        (target / "planted-file").symlink_to(outside / "victim")

        def around():
            everything = snapshot(Path(scratch))
            return {k: v for k, v in everything.items() if not k.startswith("1/2/3/target/")}

        def entry(path, kind, link):
            path, link = (text.replace("OUTSIDE", encode(str(outside))) for text in (path, link))
            size = {"file": 1, "large": BLOCK + 1}.get(kind, 0)
            return Entry(path, "file" if size else kind, size, 0o755, 1, "", link)

        before = around()
        yield target, [entry(*item) for item in listing]
        assert around() == before


def source_that_lists(entries, top=Entry("", "folder", mode=0o755)):  # noqa: B008
    def read_blocks(real, root, wanted, with_data):
        if root.folder != "far":
            return real(root, wanted, with_data)
        return [block_of(min(BLOCK, entry.size - offset)) for entry, offset in wanted]

    pages = iter([entries, []])
    return {
        "find_source": lambda real, typed: Source(Root("far", ".bashrc"), top, "far"),
        "list_below": lambda *_: next(pages),
        "read_blocks": read_blocks,
    }


@settings(max_examples=150)
@given(listings, st.booleans())
@example(THROUGH_A_SENT_LINK, True)
@example(THROUGH_OLD_LINKS, True)
@example(ONTO_AN_OLD_LINK, True)
def test_no_listing_writes_outside_the_destination(listing, overwrite):
    with watched(listing) as (target, entries), contextlib.suppress(CopyError):
        asyncio.run(copy("far/.", target, overwrite, **source_that_lists(entries)))


@settings(max_examples=150)
@given(listings, st.booleans())
@example(THROUGH_A_SENT_LINK, True)
@example(THROUGH_OLD_LINKS, True)
@example(ONTO_AN_OLD_LINK, True)
def test_the_writing_end_stays_inside_without_the_plans_checks(listing, overwrite):
    with watched(listing) as (target, entries):
        root = Root(encode(str(target)), ".")
        for entry in entries:
            with contextlib.suppress(CopyError, OSError):
                if entry.size > BLOCK:
                    partial = partials.claim(root, entry, "0" * 16)
                    partials.write_block(partial, 0, block_of(1))
                    partials.commit(root, entry, partial, overwrite)
                else:
                    writing.put(root, [(entry, block_of(entry.size))], overwrite)
                    writing.settle_folders(root, [entry])


async def test_the_source_cannot_choose_the_name_that_it_arrives_under(tmp_path):
    await copy("report", tmp_path, **source_that_lists([], top=Entry("", "file", 1, 0o644)))
    assert os.listdir(tmp_path) == ["report"]


@pytest.mark.parametrize("top", [Entry("", "link", detail=".."), Entry("other", "file", 1)])
async def test_the_top_cannot_be_a_link_for_a_later_copy_to_follow_or_another_name(tmp_path, top):
    with pytest.raises(CopyError, match="cannot be copied"):
        await copy("report", tmp_path, **source_that_lists([], top))
    assert os.listdir(tmp_path) == []
