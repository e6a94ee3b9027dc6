"""The services that every part of the runtime shares."""
