CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);

-- One row for each arrival at a cell or hive.
CREATE TABLE message_log (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    trace_id TEXT NOT NULL,
    parent_message_id TEXT,
    correlation_id TEXT,
    ttl INTEGER NOT NULL,
    from_path TEXT NOT NULL,
    to_path TEXT NOT NULL,
    reply_to TEXT,
    headers TEXT NOT NULL,
    body_kind TEXT NOT NULL,
    body_payload TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    -- The caller's role, from ingress up to the first cell.
    role TEXT,
    -- On the first row of an emission or of ingress: the headers before any edge changed them,
    -- or '' if they equal `headers`. The emitter is `reply_to`.
    emitted_headers TEXT
);
CREATE INDEX message_log_id ON message_log (id);
CREATE INDEX message_log_trace ON message_log (trace_id);
CREATE INDEX message_log_time ON message_log (created_at);

-- The rows of message_log whose delivery has not finished.
CREATE TABLE deliveries (
    seq INTEGER PRIMARY KEY,
    cell_id TEXT NOT NULL,
    size INTEGER NOT NULL,
    -- The log holds the message without its secret.
    redacted INTEGER NOT NULL DEFAULT 0,
    starts INTEGER NOT NULL DEFAULT 0
);

-- Messages that wait outside any mailbox. `queue` is the emitting cell's id for a request to
-- /colony and for an emission behind one, and the slot's address for a parked message.
CREATE TABLE waiting (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL CHECK (kind IN ('request', 'emission', 'reply', 'parked')),
    queue TEXT NOT NULL,
    message_json TEXT NOT NULL
);

CREATE TABLE dead_letters (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sender_path TEXT NOT NULL,
    original_target TEXT NOT NULL,
    resolved_target TEXT NOT NULL,
    error_code TEXT NOT NULL,
    trace_id TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    message_json TEXT NOT NULL,
    detail TEXT,
    message_id TEXT,
    redacted INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX dead_letters_trace ON dead_letters (trace_id);

-- Idempotency keys of callers and event keys of sources, with the ids they first produced.
CREATE TABLE used_keys (
    scope TEXT NOT NULL,
    key TEXT NOT NULL,
    message_ids TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    PRIMARY KEY (scope, key)
) WITHOUT ROWID;

CREATE TABLE pauses (node_id TEXT PRIMARY KEY);
