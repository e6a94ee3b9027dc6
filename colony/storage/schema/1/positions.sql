-- Where an operator has dragged a cell or hive in the console, within the hive that holds it.
CREATE TABLE positions (node_id TEXT PRIMARY KEY, x REAL NOT NULL, y REAL NOT NULL) WITHOUT ROWID;
