-- One row for each turn of a conversation, written with the end of its delivery.
CREATE TABLE turns (
    -- In the order in which the turns ended, and never used again.
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    trace_id TEXT NOT NULL,
    -- The row of message_log that began it. Its calls have ids that start with this and a slash.
    message_id TEXT NOT NULL,
    agent TEXT NOT NULL,
    channel TEXT NOT NULL,
    user_id TEXT,
    -- When it ended.
    created_at INTEGER NOT NULL,
    seconds REAL NOT NULL,
    -- Begun by a late result, such as a reminder, and not by the person.
    late INTEGER NOT NULL,
    error_code TEXT,
    cost REAL NOT NULL,
    graph_version INTEGER NOT NULL,
    text TEXT NOT NULL,
    answer TEXT NOT NULL
);
CREATE INDEX turns_channel ON turns (channel);
CREATE INDEX turns_time ON turns (created_at);

-- The rest runs behind, in batches. It covers the turns up to this id.
CREATE TABLE turns_indexed (upto INTEGER NOT NULL);
INSERT INTO turns_indexed VALUES (0);

-- The last turn of each conversation.
CREATE TABLE last_turns (id INTEGER PRIMARY KEY, channel TEXT NOT NULL UNIQUE);

-- It is given terms that are already split, so only a space may part them.
CREATE VIRTUAL TABLE turn_terms USING fts5 (
    terms, content = '', contentless_delete = 1,
    tokenize = "porter ascii tokenchars '!""#$%&''()*+,-./:;<=>?@[\]^_`{|}~'"
);

CREATE TRIGGER turns_deleted AFTER DELETE ON turns BEGIN
    DELETE FROM turn_terms WHERE rowid = old.id;
    DELETE FROM last_turns WHERE id = old.id;
END;
