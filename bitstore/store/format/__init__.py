"""The store on disk: its record, chunks, checksums and commits. docs/spec/format.md specifies it."""
