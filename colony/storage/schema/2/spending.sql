-- What each value of `budget.per.by` has used since its period began. `key` is a digest of the value.
CREATE TABLE spending (
    key BLOB PRIMARY KEY,
    period_start REAL NOT NULL,
    llm_calls INTEGER NOT NULL,
    cost REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX spending_period ON spending (period_start);

-- The headers of each model's answer that has no row in message_log to be counted by, because it
-- waits behind a delay or for a slot, or died on its first edge.
CREATE TABLE unlogged_usage (
    trace_id TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    headers TEXT NOT NULL
);
CREATE INDEX unlogged_usage_trace ON unlogged_usage (trace_id);
CREATE INDEX unlogged_usage_time ON unlogged_usage (created_at);
