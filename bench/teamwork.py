"""Messages between real workers, and the audit trail: `python -m bench.teamwork`."""

import contextlib

from bench.measure import heading
from bench.rig.model import DONE
from bench.rig.rows import median_row
from bench.rig.stage import Stage, console_of, time_command
from core.store.database import Database
from core.store.ledger import Ledger, Task
from core.store.schema import ROUTER_MIGRATIONS
from tests.scripted_api import Reply, call

REPEATS = 7
MESSAGE = "The build is ready for you"
SEND = call("agent_send", {"to": "reader", "text": MESSAGE, "type": "delivery"})
WAIT = Reply(call("agent_inbox", {"wait_seconds": 30}))
TRAIL = 20  # Entries of the task that is looked up.


def message_delay(console, writer, reader, line, reader_first):
    """From the end of the reply that sends it to the request that shows it to the other model."""
    sending = writer.model.play(Reply(SEND, first_delay=0.3), DONE)
    reading = reader.model.play(*reader_first, "Read.")
    console.time_line(line)
    received = reading.wait()[-1]
    assert MESSAGE in "".join([received.user_text, *received.result_texts])
    console.settle()
    return received.received_at - sending.wait()[0].finished_at


def messages(stage):
    writer, reader = stage.real_workers(2)
    cases = {
        "one that waits for it": ("/send writer,reader Work", [WAIT]),
        "one that it wakes": ("/send --with reader writer Work", []),
    }
    with console_of(stage.router([writer.server("writer"), reader.server("reader")])) as console:
        console.ready()
        for name, case in cases.items():
            delays = [message_delay(console, writer, reader, *case) for _ in range(REPEATS)]
            median_row(f"A message from a worker to {name}", delays, "target 100 ms")


def fill_ledger(program, count):
    """Adds `count` finished tasks. Returns the id of one whose trail is spread among theirs."""
    time_command([*program.argv, "-p", "Hello"], program.env, program.home)
    with contextlib.closing(Database(program.database, ROUTER_MIGRATIONS)) as db, db.transaction():
        ledger, conversation = Ledger(db), db.value("SELECT id FROM conversations")

        def add():
            team = ledger.new_team(conversation, ["box"])
            task = Task(
                team, conversation, "call", "box", {"task": "Build"}, state="done", ended=True
            )
            ledger.add(task)
            return task

        wanted = add()
        for index in range(count):
            ledger.note(add(), "box", "result", "Built")
            if index % (count // TRAIL) == 0:
                ledger.note(wanted, "box", "call", f"bash: make part{index}")
        ledger.note(wanted, "box", "result", DONE)
    return wanted.id


def audit(stage, count):
    program = stage.router(stage.servers(1))
    id = fill_ledger(program, count)
    with console_of(program) as console:
        console.ready()
        times = [console.time_line(f"/audit {id}") for _ in range(REPEATS)]
    median_row(f"`/audit` of one task among {count:,}, Enter to screen", times, "target 50 ms")


def main():
    with Stage() as stage:
        heading("Working together")
        messages(stage)
        for count in (100, 100_000):
            audit(stage, count)


if __name__ == "__main__":
    main()
