"""Paths and buckets, downloads, the hub, locks and the run folder.

It knows configs, and nothing about questions or models.
"""
