"""Plumbing: errors, digests, caches, files and compilation."""
