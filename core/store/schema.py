"""The tables. A released migration is never edited: a change is a new entry in the list."""

CONVERSATIONS_1 = """
CREATE TABLE conversations (
    id TEXT PRIMARY KEY,
    title TEXT NOT NULL DEFAULT '',
    created REAL NOT NULL,
    updated REAL NOT NULL,
    marks TEXT NOT NULL
);
CREATE TABLE messages (
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    position INTEGER NOT NULL,
    kind TEXT NOT NULL,
    content TEXT NOT NULL,
    PRIMARY KEY (conversation, position)
);
CREATE TABLE images (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    data BLOB NOT NULL
);
CREATE INDEX images_by_conversation ON images (conversation);
-- Calls of the step in progress, and typed text that waits for the next step.
CREATE TABLE open_calls (
    id INTEGER PRIMARY KEY,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    block TEXT NOT NULL,
    result TEXT
);
CREATE TABLE held_text (
    id INTEGER PRIMARY KEY,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    text TEXT NOT NULL
);
CREATE TABLE usage (
    id INTEGER PRIMARY KEY,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    turn INTEGER NOT NULL,
    worker TEXT NOT NULL,
    model TEXT NOT NULL,
    input INTEGER NOT NULL,
    output INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    web_searches INTEGER NOT NULL,
    priced INTEGER NOT NULL DEFAULT 0,
    dollars REAL
);
CREATE INDEX usage_by_conversation ON usage (conversation, priced);
"""

LEDGER_1 = """
CREATE TABLE teams (
    id TEXT PRIMARY KEY,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    members TEXT NOT NULL
);
CREATE INDEX teams_by_conversation ON teams (conversation);
CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    team TEXT NOT NULL REFERENCES teams ON DELETE CASCADE,
    conversation TEXT NOT NULL,
    call_id TEXT NOT NULL,
    step TEXT NOT NULL,
    kind TEXT NOT NULL,
    worker TEXT NOT NULL,
    address TEXT NOT NULL,
    tool TEXT NOT NULL,
    arguments TEXT NOT NULL,
    request_id TEXT NOT NULL,
    store_id TEXT NOT NULL,
    remote_id TEXT NOT NULL,
    last_event INTEGER NOT NULL,
    hops INTEGER NOT NULL,
    state TEXT NOT NULL,
    status TEXT NOT NULL,
    questions TEXT NOT NULL,
    answers TEXT NOT NULL,
    result TEXT NOT NULL,
    details TEXT NOT NULL,
    background INTEGER NOT NULL,
    cancelling INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    model_told INTEGER NOT NULL,
    user_told INTEGER NOT NULL,
    created REAL NOT NULL,
    updated REAL NOT NULL
);
CREATE INDEX tasks_by_team ON tasks (team);
CREATE INDEX tasks_by_worker ON tasks (conversation, worker, state);
CREATE INDEX open_tasks ON tasks (ended) WHERE NOT ended;
CREATE INDEX news_for_model ON tasks (conversation) WHERE NOT model_told;
CREATE INDEX news_for_user ON tasks (user_told) WHERE NOT user_told;
CREATE TABLE mail (
    id INTEGER PRIMARY KEY,
    team TEXT NOT NULL REFERENCES teams ON DELETE CASCADE,
    sender TEXT NOT NULL,
    recipient TEXT NOT NULL,
    request_id TEXT NOT NULL,
    type TEXT NOT NULL,
    text TEXT NOT NULL,
    hops INTEGER NOT NULL,
    read_by TEXT,
    UNIQUE (team, sender, request_id)
);
CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    team TEXT NOT NULL REFERENCES teams ON DELETE CASCADE,
    task TEXT NOT NULL,
    at REAL NOT NULL,
    actor TEXT NOT NULL,
    kind TEXT NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX audit_by_team ON audit (team);
"""

ROUTER_MIGRATIONS = (CONVERSATIONS_1 + LEDGER_1,)
