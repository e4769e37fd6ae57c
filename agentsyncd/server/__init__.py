"""The ingest server: it takes transcripts over HTTP, checks them, and keeps them for a team."""
