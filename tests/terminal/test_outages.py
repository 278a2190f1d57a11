from core import events
from core.terminal.screen import Screen


async def test_merged_notices_keep_each_workers_news_in_order():
    screen = Screen(colour=False, width=lambda: 80, redraw=lambda: None)
    for name, news in [("a", "up."), ("b", "down: refused"), ("c", "down: refused"), ("b", "up.")]:
        screen(events.Notice(f"{name} is {news}"))
    screen(events.Output("next"))
    assert screen.take_final() == "a is up.\nb, c are down: refused\nb is up.\nnext\n"
