-- What the checks of checks.py made of each turn. A check that did not apply has no row.
CREATE TABLE scores (
    turn_id INTEGER NOT NULL,
    name TEXT NOT NULL,
    -- From 0 to 1.
    score REAL NOT NULL,
    PRIMARY KEY (turn_id, name)
) WITHOUT ROWID;

CREATE TRIGGER scores_deleted AFTER DELETE ON turns BEGIN
    DELETE FROM scores WHERE turn_id = old.id;
END;

-- The last row of message_log before a mutation last changed this cell. The id '' is the graph.
CREATE TABLE changed_after (cell_id TEXT PRIMARY KEY, seq INTEGER NOT NULL) WITHOUT ROWID;
