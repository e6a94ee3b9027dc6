"""The gate before an agent's mutations: judging, approvals, watches, and the spend cap.

`colony.db` is the record of what happened: a case commits with its mutation, or not at all. The
kernel's file follows it. `LedgerSync` signs each step from there afterwards, and skips those that
the ledger has, so a crash between the two files loses nothing and repeats nothing.

Only `trust_store` and `tools` import the kernel, and they are loaded in a thread at the first need.
"""
