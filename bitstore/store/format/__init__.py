"""The store on disk: its record, chunks, checksums and commits. docs/format.md specifies it."""
