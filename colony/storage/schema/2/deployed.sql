-- What the last deploy said, one row for each thing that can change on its own.
-- colony/mutation/deploy/difference.py explains the columns.
CREATE TABLE deployed (
    subject TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (subject, kind, name)
) WITHOUT ROWID;
