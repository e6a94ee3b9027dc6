"""Messages on their way: the router, the sequence, the mailboxes and the open traces."""
