"""The browser tools, beside Playwright doing the same step and taking its own snapshot."""

import os

from bench.measure import median_ms, row
from core.local import browser
from core.local.browser import launch
from tests.support.pages import FORM, web_site

ROWS = "".join(f"<tr><td>{n}<td><a href=/item{n}>Item {n}</a><td>In stock" for n in range(2000))
PAGES = {"a form": "", "2,000 rows": f"<table>{ROWS}</table>"}


async def measure(call):
    with web_site() as site:
        os.environ.update(site.proxy_environment)
        urls = {size: site.add(FORM + html) for size, html in PAGES.items()}
        cold = await median_ms(
            lambda: browser.browser_navigate.run(call, {"url": urls["a form"]}), 1
        )
        row("browser_navigate, cold", cold, "ms", "starts Chromium")
        from playwright.async_api import async_playwright

        async with async_playwright() as playwright:
            context = await launch.launch(playwright, call.cwd / "bare", sandbox=False)
            for size, url in urls.items():
                await measure_page(call, context.pages[0], size, url, f"{site.url}/about")


async def measure_page(call, page, size, url, elsewhere):
    def use(name, **arguments):
        return getattr(browser, f"browser_{name}").run(call, arguments)

    async def seen(step):
        await step
        await page.aria_snapshot(mode="ai")

    links = "links => links.map(a => [a.innerText, a.href])"
    box, name = "[name=gift]", "[name=name]"
    for tool, arguments, bare in [
        ("navigate", {"url": url}, lambda: seen(page.goto(url))),
        ("links", {}, lambda: page.locator("a").evaluate_all(links)),
        ("click", {"selector": box}, lambda: seen(page.click(box))),
        ("fill", {"selector": name, "value": "x"}, lambda: seen(page.fill(name, "x"))),
        ("extract", {"selector": "body"}, lambda: page.aria_snapshot(mode="ai")),
    ]:
        ours = await median_ms(lambda tool=tool, arguments=arguments: use(tool, **arguments))
        row(f"browser_{tool}, {size}", ours, "ms", f"bare {await median_ms(bare):,.0f} ms")
    await use("navigate", url=elsewhere)
    await page.goto(elsewhere)
    ours = await median_ms(lambda: use("back"), 1)
    floor = await median_ms(lambda: seen(page.go_back()), 1)
    row(f"browser_back, {size}", ours, "ms", f"bare {floor:,.0f} ms")
