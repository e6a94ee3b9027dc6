-- Turns that were scored after they had been indexed, and are to be indexed again.
CREATE TABLE rescored_turns (id INTEGER PRIMARY KEY);

CREATE TRIGGER scores_inserted AFTER INSERT ON scores
WHEN new.turn_id <= (SELECT upto FROM turns_indexed) BEGIN
    REPLACE INTO rescored_turns VALUES (new.turn_id);
END;
