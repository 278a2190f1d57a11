"""What the browser tools show and do. One Chromium serves them all."""

import os
import re
import time
from pathlib import Path
from unittest import mock

import pytest
import pytest_asyncio
from hypothesis import given
from hypothesis import strategies as st

from core.config import ConfigFile
from core.local import browser
from core.local.browser import parts, reading
from core.toolspec import RESULT_LIMIT, Call, Host, ToolError
from tests.support.environment import DUMMY_KEY, isolated_environment
from tests.support.pages import need_chromium, web_site

in_browser = pytest.mark.asyncio(loop_scope="module")


class Web:
    def __init__(self, call, site):
        self.call, self.site = call, site

    def __getattr__(self, name):
        async def run(selector=None, **arguments):
            given = {"selector": selector} if selector else {}
            tool = getattr(browser, f"browser_{name}")
            return (await tool.run(self.call, given | arguments)).text

        return run

    async def open(self, html, **options):
        return await self.navigate(url=self.site.add(html, **options))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def web(tmp_path_factory):
    need_chromium()
    folder = tmp_path_factory.mktemp("browser")
    with web_site() as site:
        environment = isolated_environment(folder) | site.proxy_environment
        with mock.patch.dict(os.environ, environment, clear=True):
            host = Host(ConfigFile(folder / "config.toml"))
            web = Web(Call(host, folder, folder / "outputs"), site)
            await web.navigate(url=f"{site.url}/about")
        yield web
        await host.aclose()
        assert site.outside == [], "Chromium called out by itself"


def ref(text, name):
    return re.search(rf'(?:\[|"){name}(?:"[^\n]*?)?\]\[ref=(\w+)\]', text)[1]


@in_browser
async def test_a_page_reads_as_compact_structured_text(web):
    text = await web.open(
        """<title>Tea</title><h2>Prices</h2><p>Was <s>9</s>, now <b>7</b>: <a href=/about>why</a>.
        <p hidden>no<p style=visibility:hidden>no</p><ol start=3><li>boil<li>pour</ol>
        <table><tr><th>Kind<th>Kg<th>Note<tr><td>Green<td><td>a|b<tr><td colspan=2>All<td>10<sup>3
        </table><pre>if x:\n    y  = 1</pre><details><summary>More</summary>no</details>
        <img alt=Pot><div id=h><i>slotted</i></div><form><input name=childNodes type=hidden>f</form>
        <script>h.attachShadow({mode: "open"}).innerHTML = "shadow <slot></slot>"</script>"""
    )
    assert re.sub(r"e\d+\]", "e]", text).split("\n\n")[1].split("\n") == [
        "## Prices",
        "Was ~~9~~, now 7: [why][ref=e].",
        "3. boil",
        "4. pour",
        "| Kind | Kg | Note |",
        "| Green | | a\\|b |",
        "| All || 10^3 |",
        "```",
        "if x:",
        "    y  = 1",
        "```",
        '[button "More" collapsed][ref=e]',
        "![Pot]",
        "shadow slotted",
        "f",
    ]


@in_browser
async def test_every_kind_of_field_is_listed_filled_and_submitted(web):
    (web.call.cwd / "list.txt").write_text("two teapots")
    page = await web.navigate(url=f"{web.site.url}/form")
    assert 'options=["Small", "Large"]' in page
    for name, value, shown in [
        ("Name", "Zoë '\"<b>", "Zoë"),
        ("Size", "Large", 'selected=["Large"]'),
        ("Gift", "true", '"Gift" checked'),
        ("Card", "true", '"Card" checked'),
        ("Attachment", "list.txt", 'files=["list.txt"]'),
        ("Notes", "a\nb", r'value="a\nb"'),
    ]:
        assert shown in await web.fill(ref(page, name), value=value)
    assert "Received." in await web.click("text=Send")
    sent = web.site.posted[-1].decode()
    for value in ("Zoë '\"<b>", "l", "on", "card", "two teapots", "a\r\nb"):
        assert f"\r\n\r\n{value}\r\n--" in sent


@in_browser
async def test_a_password_is_never_shown(web):
    texts = [
        await web.open(
            """<label>Pin <input id=p type=password value=hunter2></label>
            <iframe srcdoc="<input type=password value=hunter3>"></iframe>
            <button onclick="p.type='text'">Show</button>"""
        ),
        await web.extract("input"),
        await web.extract("input", attribute="value"),
        await web.fill("#p", value="hunter4"),
        await web.click("button"),
        await web.extract("label"),
    ]
    assert "hunter" not in "".join(texts)
    assert texts[0].count('value="[hidden]"') == 2


@in_browser
async def test_a_value_that_a_field_cannot_take_is_reported(web):
    await web.open(
        """<form action=/echo><input id=short maxlength=3></form><input id=off disabled>
        <select><option value=2>1<option value=1>2<option disabled>3</select>
        <input id=box type=checkbox><input id=up type=file><input id=day type=date>"""
    )
    cut = await web.fill("#short", value="abcdef", submit=True)
    assert "not submitted" in cut and 'value="abc"' in cut
    assert 'selected=["2"]' in await web.fill("select", value="2")
    for selector, value, cause in [
        ("select", "9", "not an option"),
        ("select", "3", "disabled"),
        ("select", ["1", "2"], "one value"),
        ("#box", "maybe", '"true" or "false"'),
        ("#up", "absent.txt", "does not exist"),
        ("#day", "1/2/24", "2030-12-31"),
        ("#off", "x", "disabled"),
    ]:
        with pytest.raises(ToolError, match=cause):
            await web.fill(selector, value=value)
    assert "Received." in await web.fill("#short", value="abc", submit=True)


@in_browser
async def test_styled_widgets_can_be_used(web):
    (web.call.cwd / "a.txt").write_text("a")
    page = await web.open(
        """<label><input type=checkbox hidden>Agree</label>
        <div contenteditable aria-label=Body></div><p id=out></p><script>function pick() {
          const input = Object.assign(document.createElement("input"), {type: "file"});
          input.onchange = () => out.textContent = "got " + input.files[0].name; input.click();
        }</script><span onclick=pick()>Attach</span>"""
    )
    assert '"Agree" checked' in await web.fill(ref(page, "Agree"), value="true")
    assert "Dear all" in await web.fill(ref(page, "Body"), value="Dear all")
    assert "file-chooser" in await web.click(ref(page, "Attach"))
    assert "got a.txt" in await web.fill("file-chooser", value="a.txt")


@in_browser
async def test_a_ref_survives_a_rename_but_never_reaches_another_page(web):
    html = "<button onclick='this.textContent += 1'>Count</button>"
    button = ref(await web.open(html), "Count")
    await web.click(f"[ref={button}]")
    assert "Count11" in await web.click(button)
    await web.open(html)
    with pytest.raises(ToolError, match="not on the page any more"):
        await web.click(button)


@in_browser
async def test_an_ambiguous_absent_or_bad_selector_clicks_nothing(web, monkeypatch):
    monkeypatch.setattr(reading, "APPEAR_SECONDS", 0.1)
    await web.open(
        """<body onclick="document.title = event.target.textContent">
        <button>One</button><button>Two</button><i hidden>Unseen</i><i>Seen</i>"""
    )
    for selector, cause in [
        ("button", r'(?s)2 elements.*"Two"'),
        ("#no", "Nothing"),
        ("a[", "a\\["),
    ]:
        with pytest.raises(ToolError, match=cause):
            await web.click(selector)
    assert "Page: \n" in await web.extract("body")
    assert "Page: Seen" in await web.click("i")


@in_browser
async def test_a_new_tab_is_followed_and_left_again(web):
    await web.open("<title>First</title><a href=/about target=_blank>Go</a>")
    opened = await web.click("a")
    assert "new tab" in opened and "We sell tea." in opened
    assert "Page: First" in await web.back(tab=1)
    assert "Page: About" in await web.back(tab=2)
    closed = await web.back()
    assert "Page: First" in closed and "Tabs" not in closed


@in_browser
async def test_a_popup_that_closes_itself_returns_to_its_opener(web):
    popup = web.site.add(
        "<button onclick='opener.document.title = `In`; window.close()'>OK</button>"
    )
    await web.open(f"<button onclick='window.open(`{popup}`)'>Log in</button>")
    assert '"OK"' in await web.click("button")
    assert "Page: In" in await web.click("button")


@in_browser
@pytest.mark.parametrize("how", ["", "target=_blank", "download", "navigate"])
async def test_a_download_is_saved_and_named(web, how):
    headers = {"Content-Disposition": 'attachment; filename="../a b.csv"'}
    url = web.site.add(b"1,\xff", headers=headers)
    await web.open(f"<a href={url} {how}>Get</a>")
    text = await (web.navigate(url=url) if how == "navigate" else web.click("a"))
    saved = Path(re.search(r"Downloaded .* to (.*)", text)[1])
    assert (saved.parent, saved.read_bytes()) == (web.call.output_dir, b"1,\xff")
    assert saved.name.endswith("a b.csv") and "Tabs" not in text


@in_browser
async def test_a_file_made_by_a_script_is_saved(web):
    await web.open(
        """<button onclick="Object.assign(document.createElement('a'),
        {href: window.URL.createObjectURL(new Blob(['q'])), download: 'b.txt'}).click()">Export</button>"""
    )
    assert "Downloaded b.txt (1 bytes)" in await web.click("button")


@in_browser
async def test_going_back_never_posts_a_form_again(web):
    paid = web.site.add("<a href=/about>On</a>", headers={"Cache-Control": "no-store"})
    await web.open(f"<form method=post action={paid}><button name=pay>Pay</button></form>")
    await web.click("button")
    await web.click("a")
    with pytest.raises(ToolError, match="not sent again"):
        await web.back()
    assert web.site.posted.count(b"pay=") == 1


@in_browser
async def test_a_pdf_is_downloaded_and_a_broken_download_is_not_passed_off(web):
    pdf = {"Content-Type": "application/pdf"}
    assert "Downloaded x.pdf" in await web.open(b"%PDF-1.4", path="/x.pdf", headers=pdf)
    assert "failed" in await web.open(b"%PDF", headers=pdf | {"Content-Length": 99})


@in_browser
async def test_dialogs_are_reported_and_accepted_only_on_request(web):
    await web.open(
        """<p id=o></p><button id=c onclick="o.textContent = confirm('Delete?')">c</button>
        <button id=p onclick="alert('Hi'); o.textContent = 'to ' + prompt('Who?')">p</button>"""
    )
    assert re.search(
        r"(?s)'Delete\?' was accepted.*true$", await web.click("#c", accept_dialog=True)
    )
    assert re.search(r"(?s)'Delete\?' was dismissed.*false$", await web.click("#c"))
    assert re.search(r"(?s)alert 'Hi'.*to all", await web.click("#p", dialog_text="all"))


@in_browser
async def test_http_errors_and_failed_loads_are_reported(web):
    broken = await web.open("It broke", path="/broken", status=500)
    assert "HTTP 500" in broken and "It broke" in broken
    page = await web.open(
        "<button onclick='fetch(`/broken`)'>Save</button><a href=http://127.0.0.1:1/>Dead</a>"
    )
    assert "HTTP" not in page
    assert "HTTP 500" in await web.click("button")
    with pytest.raises(ToolError, match="ERR_UNSAFE_PORT"):
        await web.click("a")
    assert "Save" in await web.back()
    with pytest.raises(ToolError, match="ERR_UNSAFE_PORT"):
        await web.navigate(url="127.0.0.1:1")
    for status in (500, 404, 503):
        with pytest.raises(ToolError, match=f"HTTP {status}"):
            await web.open("", status=status)
    assert "We sell tea." in await web.navigate(url=f"{web.site.url}/about")


@in_browser
async def test_late_content_and_late_redirects_are_waited_for(web):
    slow = web.site.add(lambda: time.sleep(0.3) or "Arrived late")
    late = web.site.add(
        f"""<script>setInterval(() => 0, 10); (function spin() {{ requestAnimationFrame(spin) }})();
        setTimeout(async () => document.body.append(await (await fetch("{slow}")).text()), 300)
        </script><p><a href={slow}>Slow</a>"""
    )
    text = await web.open(f"<script>setTimeout(() => location = '{late}', 100)</script>")
    assert "Arrived late" in text and "busy" not in text
    assert f"URL: {slow}\n\nArrived late" in await web.click("a")


@in_browser
async def test_frames_of_any_origin_are_read_and_used(web):
    inner = web.site.add("<input aria-label=Inner><a href=/about>Deep</a>")
    page = await web.open(f"Outer<iframe src={inner.replace('127.0.0.1', 'localhost')}></iframe>")
    assert 'value="a"' in await web.fill(ref(page, "Inner"), value="a")
    assert 'value="b"' in await web.fill("input", value="b")
    assert "localhost" in await web.links(contains="deep")
    assert "We sell tea." in await web.click("a")


@in_browser
async def test_content_that_loads_on_scrolling_is_reached(web):
    page = await web.open(
        """<p style=height:9000px>Top</p><iframe loading=lazy src=/about></iframe><p id=end>End</p>
        <script>new IntersectionObserver(([e]) => e.isIntersecting && end.after("More"))
        .observe(end)</script>"""
    )
    assert "We sell tea." in page and "More" not in page
    assert "More" in await web.extract("body", scroll=True)


@in_browser
async def test_all_of_a_long_page_is_reached_in_parts(web):
    rows = [f"Row {n} {DUMMY_KEY} of the list" for n in range(3000)]
    text = await web.open(
        "<p>" + "<p>".join(rows) + "<p><button onclick=this.remove()>End</button>"
    )
    seen = [text]
    while onward := re.search(r"part=(\d+)", seen[-1]):
        seen.append(await web.extract("body", part=int(onward[1])))
    assert len(seen) > 2 and max(map(len, seen)) < RESULT_LIMIT
    assert re.findall(r"Row (\d+) \[secret\] of", "".join(seen)) == list(map(str, range(3000)))
    assert re.search(r'Removed.*\n\[button "End"\]', await web.click("button"))
    assert (await web.extract("p", limit=2)).startswith("The first 2 of 3,001 matches")


@in_browser
async def test_links_are_absolute_filtered_and_counted(web):
    await web.open(
        "<a href=/a>Tea</a> <a href=/a>Tea</a> <a href=b hidden>TEApot</a><a href=c>C</a>"
    )
    assert re.sub(r"e\d+\]", "e]", await web.links(contains="tea")).split("\n") == [
        "2 links.",
        f"[Tea][ref=e] {web.site.url}/a",
        f"[TEApot] (hidden) {web.site.url}/b",
    ]
    assert (await web.links(limit=1)).startswith("The first 1 of 3 links")


@in_browser
async def test_addresses_may_be_paths_or_lack_a_scheme_but_not_be_scripts(web):
    (web.call.cwd / "a #1.html").write_text("From disk")
    assert "From disk" in await web.navigate(url="./a #1.html")
    assert "We sell" in await web.navigate(url=f"localhost:{web.site.server_port}/about")
    json = await web.open('{"a":  [1]}', headers={"Content-Type": "application/json"})
    assert '{"a":  [1]}' in json
    for url in ("javascript:alert(1)", "", "two words"):
        with pytest.raises(ToolError, match="not an http"):
            await web.navigate(url=url)


@given(st.text("ab \n", max_size=300))
def test_parts_are_bounded_and_lose_nothing(text):
    with mock.patch.object(parts, "PART", 20):
        pieces = parts.split(text)
    assert "".join(pieces) == text and max(map(len, pieces)) <= 20
