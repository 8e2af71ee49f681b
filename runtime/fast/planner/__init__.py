"""Turns a graph into plans: which ops fuse, which kernel each gets, and what runs in parallel."""
