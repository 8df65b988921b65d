"""Populations that are seen at several times: series of snapshots, fates, and growth."""
