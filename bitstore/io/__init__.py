"""Bytes in and out: URLs, remote files, outputs and temporary files."""
