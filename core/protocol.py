"""The names that the router and its companion worker share on the wire.

Durable calls follow the MCP Tasks extension. The rest is our own extension, which a worker
advertises with `{"store", "outlivesClient", "machine", "problem"}` and which never appears as a tool.
"""

from typing import Literal

TASKS = "io.modelcontextprotocol/tasks"
MESH = "io.researchmesh/worker"

# Keys of `_meta[MESH]` on a `delegate` call:
#   requestId  becomes the task's id, so that a resend runs once
#   cancelled  with a resend: do not start it, and stop it if it has started
#   diff       include the repository's diff in the result
# and on a task's state:
#   events     what has happened after the `eventsAfter` that the client gave
#   requests   mail operations by key, repeated until `tasks/update` answers that key
# and on a result:
#   outcome, usage, dollars, repository
SHELL = "researchmesh/shell"

DELEGATE = "delegate"
MailType = Literal["question", "answer", "delivery", "review request", "notice", "decision"]
LONGEST_MAIL = 20_000
LONGEST_MAIL_WAIT = 600
