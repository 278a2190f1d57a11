"""Watches what pages do besides showing text: dialogs, downloads and requests."""

import asyncio
import contextlib
import os
from pathlib import Path

from playwright.async_api import (
    Dialog,
    Download,
    Error,
    FileChooser,
    Frame,
    Page,
    Request,
    Response,
)

from core.toolspec import new_output

MOST_NOTES = 20
LONGEST_NOTE = 400
AWAITED = ("document", "xhr", "fetch", "script")


class Events:
    def __init__(self, output_dir: Path) -> None:
        self.output_dir = output_dir
        self.dialog_answer: str | None = None  # None dismisses.
        self.requests: set[Request] = set()  # In flight since the call began.
        self.downloads: dict[asyncio.Task[None], str] = {}
        self.error_page_shown = asyncio.Event()
        self.download_began = asyncio.Event()
        self.download_likely = False
        self.chooser: FileChooser | None = None
        self.statuses: dict[Page, str] = {}
        self.failures: dict[Page, str] = {}
        self._notes: dict[str, int] = {}
        self._dropped = 0
        self._last_document: Request | None = None

    def begin(self) -> None:
        self.requests.clear()
        self.error_page_shown.clear()
        self.download_began.clear()
        self.download_likely = False

    def note(self, text: str) -> None:
        if text in self._notes or len(self._notes) < MOST_NOTES:
            self._notes[text] = self._notes.get(text, 0) + 1
        else:
            self._dropped += 1

    def take_notes(self) -> list[str]:
        notes = [text + f" ({n} times)" * (n > 1) for text, n in self._notes.items()]
        notes += [f"{self._dropped} more events are not shown."] * bool(self._dropped)
        notes += [f"Still downloading {name}." for name in self.downloads.values()]
        self._notes, self._dropped = {}, 0
        return notes

    def watch(self, page: Page) -> None:
        page.on("framenavigated", self._on_navigated)
        page.on("download", self._on_download)
        page.on("filechooser", self._on_chooser)

    async def on_dialog(self, dialog: Dialog) -> None:
        asks, answer = dialog.type in ("confirm", "prompt"), self.dialog_answer
        said = f"Dialog: {dialog.type} {dialog.message[:LONGEST_NOTE]!r}"
        with contextlib.suppress(Error):
            if asks and answer is None:
                self.note(f"{said} was dismissed. To agree, repeat with accept_dialog=true.")
                await dialog.dismiss()
            else:
                self.note(f"{said} was accepted.")
                await dialog.accept(answer or dialog.default_value)

    def on_request(self, request: Request) -> None:
        if request.resource_type in AWAITED:
            self.requests.add(request)
        if page := page_of(request):
            self.statuses.pop(page, None)

    def on_finished(self, request: Request) -> None:
        self.requests.discard(request)

    def on_failed(self, request: Request) -> None:
        self.requests.discard(request)
        if request.failure == "net::ERR_ABORTED":  # A download, or the page's own choice.
            self.download_likely |= request is self._last_document
            return
        if page := page_of(request):
            self.failures[page] = f"{request.url[:LONGEST_NOTE]}: {request.failure}"
        elif request.resource_type in ("xhr", "fetch", "document"):
            self.note(f"Request failed: {request.url[:LONGEST_NOTE]}: {request.failure}")

    def on_response(self, response: Response) -> None:
        request = response.request
        status = f"HTTP {response.status} {response.status_text}".strip()
        if request.is_navigation_request() and response.status == 200:
            self._last_document = request
        if page := page_of(request):
            self.statuses[page] = status if response.status >= 400 else ""
        elif response.status >= 400 and request.resource_type in ("xhr", "fetch", "document"):
            self.note(f"{status} from {request.url[:LONGEST_NOTE]}")

    def _on_navigated(self, frame: Frame) -> None:
        if frame.url.startswith("chrome-error:") and not frame.parent_frame:
            self.error_page_shown.set()

    def _on_chooser(self, chooser: FileChooser) -> None:
        self.chooser = chooser
        self.note('The page asks for a file. Use browser_fill with selector "file-chooser".')

    def _on_download(self, download: Download) -> None:
        self.download_began.set()
        saving = asyncio.create_task(self._save(download))
        self.downloads[saving] = download.suggested_filename
        saving.add_done_callback(self.downloads.pop)

    async def _save(self, download: Download) -> None:
        name = os.fsencode(Path(download.suggested_filename).name)[-200:].decode(errors="ignore")
        try:
            if failure := await download.failure():
                raise OSError(failure)
            path = new_output(self.output_dir, f"-{name}")
            await download.save_as(path)
            await download.delete()
            path.chmod(0o600)
        except (Error, OSError) as error:
            self.note(f"The download of {name} failed: {error}")
        else:  # Never dropped for want of room: it says where a file is.
            self._notes[f"Downloaded {name} ({path.stat().st_size:,} bytes) to {path}"] = 1


def page_of(request: Request) -> Page | None:
    """The tab whose whole document `request` replaces."""
    with contextlib.suppress(Error):  # A new tab's first request has no frame yet.
        if request.is_navigation_request() and not request.frame.parent_frame:
            return request.frame.page
    return None
