-- The topology. Operators may edit these three tables while the colony is stopped.
CREATE TABLE registry (
    path TEXT PRIMARY KEY,
    cell_id TEXT NOT NULL,
    cell_type TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'active',
    created_at INTEGER NOT NULL DEFAULT 0,
    updated_at INTEGER NOT NULL DEFAULT 0,
    template TEXT,
    template_version TEXT,
    instantiated_at INTEGER,
    template_chain TEXT,
    dormant INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX registry_cell ON registry (cell_id);

-- Edges are tried in the order of their rowids.
CREATE TABLE edges (
    id TEXT PRIMARY KEY NOT NULL DEFAULT (lower(hex(randomblob(16)))),
    from_path TEXT NOT NULL,
    to_path TEXT NOT NULL,
    created_at INTEGER NOT NULL DEFAULT 0,
    condition TEXT,
    modifier TEXT,
    is_default INTEGER NOT NULL DEFAULT 0,
    lane TEXT
);

CREATE TABLE hive_scopes (
    path TEXT PRIMARY KEY,
    created_at INTEGER NOT NULL DEFAULT 0,
    -- Null in a row made by hand; the next boot fills both in.
    hive_id TEXT,
    active INTEGER,
    dormant INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE mutation_log (
    id TEXT PRIMARY KEY,
    scope TEXT NOT NULL,
    payload_json TEXT NOT NULL,
    status TEXT NOT NULL,
    failure_reason TEXT,
    created_at INTEGER NOT NULL,
    committed_at INTEGER,
    error_code TEXT,
    trace_id TEXT,
    -- 'mutation', 'undo' or 'prune'.
    kind TEXT NOT NULL DEFAULT 'mutation',
    -- The version that a commit produced. The highest one is the version of the graph.
    graph_version INTEGER,
    -- The cell or agent that asked; null for an operator.
    author TEXT,
    undo_of TEXT,
    inverse_json TEXT,
    verdict_json TEXT,
    -- For a mutation that came as a message: a repeat of that message gets `verdict_json` again.
    message_id TEXT,
    manifest_index INTEGER
);
CREATE INDEX mutation_log_time ON mutation_log (created_at);
CREATE INDEX mutation_log_version ON mutation_log (graph_version) WHERE graph_version IS NOT NULL;
CREATE INDEX mutation_log_undo ON mutation_log (undo_of) WHERE undo_of IS NOT NULL;
CREATE INDEX mutation_log_message ON mutation_log (message_id) WHERE message_id IS NOT NULL;

-- What the gate made of an agent's mutation, under its id. It commits with that one's log row.
CREATE TABLE gate_cases (
    id TEXT PRIMARY KEY,
    status TEXT NOT NULL,
    -- It waits for a person, for the end of its watch, or for an undo.
    pending INTEGER NOT NULL,
    -- gate.db has yet to learn of this version of the row.
    unsigned INTEGER NOT NULL,
    case_json TEXT NOT NULL
);
CREATE INDEX gate_cases_open ON gate_cases (status) WHERE pending OR unsigned;

-- What a committed mutation has yet to do on disk. Its files wait in .staging/<id>/.
CREATE TABLE pending_finishes (
    id TEXT PRIMARY KEY,
    chores_json TEXT NOT NULL,
    -- Whose queued mail goes to whom, by cell id.
    forward_json TEXT NOT NULL DEFAULT '{}'
);

CREATE TABLE templates (
    template_id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    version TEXT,
    filesystem_path TEXT NOT NULL,
    description_json TEXT,
    tags_json TEXT,
    author TEXT,
    scanned_at INTEGER NOT NULL DEFAULT 0,
    -- 'own', 'shipped', or 'kept' for a copy with no original in the user's library.
    origin TEXT NOT NULL DEFAULT 'own'
);
