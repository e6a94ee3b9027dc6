-- What each commit did, as its plan showed it. A commit of format 1 has no row.
CREATE TABLE mutation_plans (
    mutation_id TEXT PRIMARY KEY,
    summary TEXT NOT NULL,
    plan_json TEXT NOT NULL
);
