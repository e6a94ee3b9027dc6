ALTER TABLE edges ADD COLUMN is_call INTEGER NOT NULL DEFAULT 0;
ALTER TABLE edges ADD COLUMN delay_ms INTEGER NOT NULL DEFAULT 0;

-- The id of the call that this message returns from.
ALTER TABLE message_log ADD COLUMN answers TEXT;

-- Null, or a JSON pair: the calls that the message is part of, and what earlier waits have left.
ALTER TABLE deliveries ADD COLUMN extra TEXT;

-- Calls that have had their final answer while one of their messages was still under way.
CREATE TABLE closed_calls (id TEXT PRIMARY KEY, cancelled INTEGER NOT NULL) WITHOUT ROWID;

-- Which cell took over from which, so that an answer finds the successor of its caller.
CREATE TABLE successors (cell_id TEXT PRIMARY KEY, successor TEXT NOT NULL) WITHOUT ROWID;

-- Messages that wait for a time or for a person. None of them is in memory.
CREATE TABLE deferred (
    id TEXT PRIMARY KEY,
    -- 'delay', 'retry', 'defer' or 'approval'.
    kind TEXT NOT NULL,
    -- The receiver; empty if the target is no node.
    node_id TEXT NOT NULL,
    trace_id TEXT NOT NULL,
    -- Null while it waits for a person.
    due REAL,
    message_json TEXT NOT NULL,
    progress_json TEXT NOT NULL
);
CREATE INDEX deferred_due ON deferred (due);
CREATE INDEX deferred_trace ON deferred (trace_id);

-- What a person has decided about a message that waited, under the id of its row in `deferred`.
CREATE TABLE call_decisions (
    id TEXT PRIMARY KEY,
    decision TEXT NOT NULL,
    decided_by TEXT NOT NULL,
    decided_at INTEGER NOT NULL
) WITHOUT ROWID;
