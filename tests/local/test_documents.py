import asyncio
import csv
import datetime
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from python_calamine import CalamineWorkbook

from core.config import ConfigFile
from core.local.documents import document_convert, office, plain
from core.toolspec import Host, ToolError
from tests.support.waiting import is_running, need, until

REPORT = r"""# Café report
Run it with --dry-run in C:\Users\ann, on List<Item>, for $5 or $10.
- first
- second

![Chart](img/chart.png)

| Region | Sales |
|---|---|
| North | 1,200 |

Energy is $E = mc^2$.
"""
WORKBOOK = """<?xml version="1.0"?><office:document office:version="1.2"
 xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
 xmlns:t="urn:oasis:names:tc:opendocument:xmlns:table:1.0"
 xmlns:x="urn:oasis:names:tc:opendocument:xmlns:text:1.0"
 office:mimetype="application/vnd.oasis.opendocument.spreadsheet"><office:body><office:spreadsheet>
<t:table t:name="Sales"><t:table-row><t:table-cell><x:p>日本 €</x:p></t:table-cell>
<t:table-cell office:value-type="float" office:value="1234.56789"/></t:table-row></t:table>
<t:table t:name="Costs"><t:table-row t:number-rows-repeated="70000"><t:table-cell/></t:table-row>
<t:table-row><t:table-cell><x:p>last</x:p></t:table-cell></t:table-row></t:table>
</office:spreadsheet></office:body></office:document>"""


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    return tmp_path_factory.mktemp("profile")


@pytest.fixture
def convert(use, host, profile):
    need("pandoc", "soffice", "pdftotext")
    own = host.resource(office.Profile).path  # Making a profile for each test is slow.
    (own / "user").symlink_to(profile)

    async def convert(source, to, **options):
        return (await use(document_convert, source_path=str(source), to=to, **options)).text

    return convert


@pytest.fixture
def report(tmp_path):
    folder = tmp_path / "my: docs"
    (folder / "img").mkdir(parents=True)
    Image.new("RGB", (123, 45), "red").save(folder / "img" / "chart.png")
    (path := folder / "-q1 #é.v2.md").write_text(REPORT)
    return path


def output(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


def words(path):
    pdf = path.suffix == ".pdf"
    text = output("pdftotext", "-layout", path, "-") if pdf else output("pandoc", "-tplain", path)
    return " ".join(text.split())


def cells(path):
    return (
        CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )


@pytest.mark.parametrize("to", ["docx", "odt", "pdf", "html"])
async def test_markdown_keeps_its_words_and_relative_image(convert, report, to):
    made = report.with_suffix(f".{to}")
    assert re.fullmatch(rf"Wrote {re.escape(str(made))} \(.*\)\.", await convert(report, to))
    if to == "odt":
        await convert(made, "txt")
    text = " ".join(made.with_suffix(".txt").read_text().split()) if to == "odt" else words(made)
    for expected in ("Café report", r"--dry-run in C:\Users\ann", "$5 or $10", "North 1,200", "mc"):
        assert expected in text
    assert "#" not in text and "List<Item>" in text
    if to == "pdf":
        assert re.search(r"image +123 +45", output("pdfimages", "-list", made))
    elif to == "html":
        assert "data:image/png" in made.read_text()
    else:
        assert any(name.endswith(".png") for name in zipfile.ZipFile(made).namelist())


async def test_html_inside_markdown_is_not_dropped(convert, report):
    report.write_text(
        'a<br>b <img src="img/chart.png">\n\n<table><tr><td>x</td><td>y</td></tr></table>'
    )
    await convert(report, "docx")
    body = zipfile.ZipFile(report.with_suffix(".docx")).read("word/document.xml")
    assert b"<w:br" in body and b"<pic:pic" in body and b"<w:tbl>" in body


async def test_office_formats_convert_to_each_other_and_back(convert, report, tmp_path):
    await convert(report, "docx")
    await convert(report.with_suffix(".docx"), ".DOC")
    await convert(report.with_suffix(".doc"), "markdown", output_dir="new/folder")
    back = tmp_path / "new" / "folder" / report.name
    assert "Café report" in back.read_text()
    (picture,) = back.parent.rglob("*.png")
    assert f'"{picture.relative_to(back.parent)}"' in back.read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_markdown_saved_on_windows_is_read(convert, tmp_path, encoding):
    (tmp_path / "a.md").write_bytes("# Café\r\n\r\nIt costs 5 €.\r\n".encode(encoding))
    await convert("a.md", "docx")
    assert words(tmp_path / "a.docx") == "Café It costs 5 €."


async def test_only_front_matter_is_metadata(convert, tmp_path):
    (tmp_path / "a.md").write_text("---\ntitle: Plan\n---\nOne\n\n---\nNote: two\n\n---\n")
    await convert("a.md", "docx")
    assert "Note: two" in words(tmp_path / "a.docx")
    assert b">Plan<" in zipfile.ZipFile(tmp_path / "a.docx").read("docProps/core.xml")


@pytest.mark.parametrize("name", ["a.doc", "a.xls"])
async def test_a_damaged_old_office_file_is_not_converted_as_text(convert, tmp_path, name):
    (tmp_path / name).write_bytes(b"\xd0\xcf\x11\xe0" + b"noise " * 500)
    with pytest.raises(ToolError, match="damaged"):
        await convert(name, "pdf")


async def test_latex_reads_its_includes_and_needs_no_packages(convert, tmp_path):
    (tmp_path / "part.tex").write_text("Included words")
    (tmp_path / "a.tex").write_text(
        r"\documentclass{article}\usepackage{amsmath}\begin{document}\input{part}\end{document}"
    )
    assert "Warning" not in await convert("a.tex", "docx")
    assert words(tmp_path / "a.docx") == "Included words"


async def test_slides_are_made_from_markdown(convert, tmp_path):
    (tmp_path / "talk.md").write_text("# One\n\nfirst\n\n# Two\n\nsecond")
    await convert("talk.md", "odp")
    content = zipfile.ZipFile(tmp_path / "talk.odp").read("content.xml")
    assert content.count(b"<draw:page ") == 2 and b"second" in content


async def test_a_pdf_converts_back_and_missing_glyphs_are_named(convert, tmp_path):
    (tmp_path / "a.txt").write_bytes("# Grüße *all* \U00018b00".encode("utf-16"))
    assert "no installed font has \U00018b00," in await convert("a.txt", "pdf")
    await convert("a.pdf", "txt", output_dir="out")
    assert "# Grüße *all*" in (tmp_path / "out" / "a.txt").read_text()
    assert "text box" in await convert("a.pdf", "docx")
    assert "Grüße" in zipfile.ZipFile(tmp_path / "a.docx").read("word/document.xml").decode()
    assert "Left out: its text boxes" in await convert("a.docx", "md")
    Image.new("RGB", (9, 9)).save(tmp_path / "scan.pdf")
    with pytest.raises(ToolError, match="OCR"):
        await convert("scan.pdf", "txt")


async def test_every_sheet_is_exported_whole_in_utf8(convert, tmp_path, profile):
    (tmp_path / "book.fods").write_text(WORKBOOK)
    installation = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    output(
        "soffice",
        installation,
        "--convert-to",
        "xlsx",
        "--outdir",
        tmp_path,
        tmp_path / "book.fods",
    )
    text = await convert("book.xlsx", "csv")
    assert "book-Sales.csv" in text and "book-Costs.csv" in text
    assert (tmp_path / "book-Sales.csv").read_bytes() == "日本 €,1234.56789\n".encode()
    assert (tmp_path / "book-Costs.csv").read_bytes().endswith(b"\nlast\n")
    with pytest.raises(ToolError, match="65,536 rows"):
        await convert("book.xlsx", "xls")


async def test_a_csv_reaches_a_spreadsheet_with_no_value_changed(convert, tmp_path):
    rows = [
        "name;zip;card;price;vague;day;when;n",
        'Café €;01234;1234567890123456789;1,50;1.200;2024-04-25;01/02/24;"-7"',
        '=1+1;99999;2;1234,567;950;2024-12-31;1E5;"a;""b""\nc"',
    ]
    (tmp_path / "t.csv").write_bytes("\r\n".join(rows).encode("cp1252"))
    text = await convert("t.csv", "xlsx")
    assert "cp1252" in text and "semicolons" in text and "5 (1.200)" in text
    april, december = datetime.date(2024, 4, 25), datetime.date(2024, 12, 31)
    assert cells(tmp_path / "t.xlsx")[1:] == [
        ["Café €", "01234", "1234567890123456789", 1.5, "1.200", april, "01/02/24", -7],
        ["=1+1", "99999", "2", 1234.567, "950", december, "1E5", 'a;"b"\nc'],
    ]
    await convert("t.xlsx", "tsv")
    assert "\t1.5\t1.200\t2024-04-25\t" in (tmp_path / "t.tsv").read_text()


@pytest.mark.parametrize(
    ("column", "written"),
    [
        ("1.234,56 950", "1234.56 950"),
        ("1,234.5 2.25", "1234.5 2.25"),
        ("1.200 950 2.500", '"1.200" "950" "2.500"'),
        ("1.5 1,5", '"1.5" "1,5"'),
        ("1.5E+03 n/a", '1.5E+03 "n/a"'),
        ("25.04.24", '"25.04.24"'),
    ],
)
def test_a_column_becomes_numbers_only_if_it_reads_one_way(tmp_path, column, written):
    (tmp_path / "a.csv").write_text("".join(f"{cell};x\n" for cell in column.split()))
    notes = plain.prepare(tmp_path / "a.csv", "csv", "xlsx", tmp_path / "b.csv", None)
    assert (tmp_path / "b.csv").read_text() == "".join(f'{c},"x"\n' for c in written.split())
    assert ("Kept as text" in notes[-1]) == written.startswith('"')


@given(st.lists(st.lists(st.text('a1,."\né=', min_size=1), min_size=2, max_size=2), max_size=5))
def test_preparing_a_table_keeps_every_cell(tmp_path_factory, rows):
    source, copy = (tmp_path_factory.getbasetemp() / name for name in ("in.tsv", "out.csv"))
    with source.open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows([["x", "y"], *rows])
    plain.prepare(source, "tsv", "pdf", copy, "utf_8")
    with copy.open(newline="") as file:
        assert list(csv.reader(file)) == [["x", "y"], *rows]


@pytest.mark.parametrize("damage", ["cut", "text", "empty", "flipped", "inner"])
async def test_a_corrupt_source_fails_and_leaves_the_old_output(convert, tmp_path, damage):
    source = tmp_path / "a.docx"
    with zipfile.ZipFile(source, "w") as archive:
        archive.writestr("word/document.xml", "<not closed")
    whole = source.read_bytes()
    broken = {"cut": whole[:50], "text": b"words", "empty": b"", "inner": whole}
    source.write_bytes(broken.get(damage, whole.replace(b"closed", b"CLOSED")))
    (tmp_path / "a.pdf").write_bytes(b"old")
    with pytest.raises(ToolError, match="damaged"):
        await convert("a.docx", "pdf")
    assert sorted(os.listdir(tmp_path)) == ["a.docx", "a.pdf"]
    assert (tmp_path / "a.pdf").read_bytes() == b"old"


async def test_a_replaced_output_is_recoverable_and_its_link_and_mode_stay(convert, tmp_path):
    (tmp_path / "a.md").write_text("new")
    (real := tmp_path / "real.docx").write_bytes(b"old")
    real.chmod(0o600)
    (tmp_path / "a.docx").symlink_to(real)
    trashed = Path((await convert("a.md", "docx")).partition("trash: ")[2])
    assert trashed.read_bytes() == b"old"
    assert (words(real), real.stat().st_mode & 0o777) == ("new", 0o600)
    assert (tmp_path / "a.docx").is_symlink()


async def test_a_reference_lends_its_styles_and_is_never_replaced(convert, tmp_path):
    (tmp_path / "a.md").write_text("text")
    await convert("a.md", "docx")
    with (
        zipfile.ZipFile(tmp_path / "a.docx") as old,
        zipfile.ZipFile(tmp_path / "s.docx", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"Consolas", b"HouseFont"))
    with pytest.raises(ToolError, match="would replace the input"):
        await convert("a.md", "docx", reference_doc="a.docx")
    await convert("a.md", "docx", reference_doc="s.docx")
    assert b"HouseFont" in zipfile.ZipFile(tmp_path / "a.docx").read("word/styles.xml")


async def test_a_bad_request_names_its_cause_and_writes_nothing(convert, tmp_path):
    (tmp_path / "a.md").write_text("![x](gone.png)")
    (tmp_path / "a.xyz").write_text("x")
    (tmp_path / "a.csv").write_text('a,b\n"1,2\n')
    (tmp_path / "empty.md").touch()
    os.mkfifo(tmp_path / "pipe.md")
    before = sorted(os.listdir(tmp_path))
    for source, to, options, cause in [
        ("a.md", "docx", {}, "gone.png"),
        ("a.md", "html", {}, "gone.png"),
        ("a.md", "xlsx", {}, "It converts to: pdf"),
        ("a.md", "../x", {}, "Cannot convert"),
        ("empty.md", "pdf", {}, "is empty"),
        ("a.xyz", "pdf", {}, "Cannot read .xyz"),
        ("a.csv", "xlsx", {}, "line 2"),
        ("none.md", "pdf", {}, "does not exist"),
        ("pipe.md", "pdf", {}, "not a regular file"),
        ("a.md", "pdf", {"output_dir": "a.xyz"}, "not a folder"),
        ("a.md", "odt", {"reference_doc": "s.docx"}, r"must be a \.odt"),
        ("a.md", "odt", {"encoding": "nope"}, "unknown encoding"),
    ]:
        with pytest.raises(ToolError, match=cause):
            await convert(source, to, **options)
    assert sorted(os.listdir(tmp_path)) == before


async def test_a_missing_program_or_module_gives_the_install_command(convert, report, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    (programs / "prlimit").symlink_to(shutil.which("prlimit"))
    pandoc, soffice = shutil.which("pandoc"), shutil.which("soffice")
    os.environ["PATH"] = str(programs)
    with pytest.raises(ToolError, match="apt install pandoc"):
        await convert(report, "pdf")
    (programs / "pandoc").symlink_to(pandoc)
    with pytest.raises(ToolError, match="apt install libreoffice-writer"):
        await convert(report, "pdf")
    shutil.copy(soffice, programs / "soffice")
    (programs / "libswlo.so").touch()
    with pytest.raises(ToolError, match=r"formulas.*libreoffice-math"):
        await convert(report, "pdf")


async def test_two_programs_convert_at_once(convert, call, tmp_path, home):
    other = type(call)(Host(ConfigFile(home / "config.toml")), tmp_path, home)
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(name)
    second = document_convert.run(other, {"source_path": "b.txt", "to": "odt"})
    try:
        await asyncio.gather(convert("a.txt", "odt"), second)
    finally:
        await other.host.aclose()
    assert [words(tmp_path / f"{name}.odt") for name in "ab"] == ["a", "b"]


async def test_a_cancel_ends_libreoffice_and_the_next_call_works(convert, tmp_path):
    def offices():
        children = psutil.Process().children(recursive=True)
        return [p for p in children if is_running(p.pid) and p.name() == "soffice.bin"]

    (tmp_path / "a.txt").write_text("line\n" * 200_000)
    running = asyncio.create_task(convert("a.txt", "pdf"))
    (process, *_) = await until(offices)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await until(lambda: not is_running(process.pid))
    assert os.listdir(tmp_path) == ["a.txt"]
    (tmp_path / "a.txt").write_text("line")
    await convert("a.txt", "pdf")
    assert words(tmp_path / "a.pdf") == "line"
