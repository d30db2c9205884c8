"""`lockstep init -- COMMAND`: runs a script once, and writes a case from what it did. See docs/init.md."""
