"""What the scripted model says. The commands really run, and the figures are their output."""

import threading
import time

from tests.scripted_api import Reply, call, text

PROMPT = "Count primes, hash the corpus and test compression."
LAST_WORDS = "Nothing was run twice."
FAILED = "The demo failed."
CUT = "gpu-box"
# Each worker's task, and the command that its model chooses.
WORK = {
    CUT: ("Count the primes below a million.", "seq 999999 | factor | awk 'NF==2' | wc -l"),
    "data-box": ("Hash the corpus.", "seq 500000 | sha256sum | cut -c1-16"),
    "build-box": ("Measure the gzipped size.", "seq 500000 | gzip | wc -c"),
}
PACE = 1.5  # Seconds for each reply, so that there is time to watch.


class Story:
    def __init__(self):
        self.link = None
        self.runs = dict.fromkeys(WORK, 0)
        self.finished_while_cut = False
        self.delivered = False

    def respond(self, request):
        return (
            self._router(request) if "fleet_send" in request.tool_names else self._worker(request)
        )

    def _router(self, request):
        if not request.results:
            calls = [call(f"{name}__delegate", {"task": task}) for name, (task, _) in WORK.items()]
            return Reply(text("Three separate jobs, so one for each machine.", 0.4), *calls)
        self.delivered = not any(result.get("is_error") for result in request.results)
        primes, digest, size = request.result_texts
        report = (
            f"- **gpu-box**: {primes} primes below a million\n"
            f"- **data-box**: the hash begins `{digest}`\n"
            f"- **build-box**: {size} bytes after gzip\n\n"
            f"gpu-box finished while its link was cut, and the router fetched the result. {LAST_WORDS}"
        )
        return Reply(text(report if self.succeeded else FAILED, 0.6))

    def _worker(self, request):
        name = next(name for name, (task, _) in WORK.items() if task.encode() in request.raw)
        if not request.results:
            self.runs[name] += 1
            return Reply(call("bash", {"command": WORK[name][1]}), first_delay=PACE)
        if name == CUT:
            self.link.cut()
            threading.Thread(target=self._mend_after, args=[request], daemon=True).start()
        return Reply(request.result_texts[0].strip(), first_delay=PACE)

    def _mend_after(self, request):
        while not request.finished_at:
            time.sleep(0.05)
        time.sleep(PACE)
        self.finished_while_cut = not self.delivered
        self.link.restore()

    @property
    def succeeded(self):
        return self.delivered and self.finished_while_cut and set(self.runs.values()) == {1}
