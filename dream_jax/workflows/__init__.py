"""Whole jobs, one to a file. Each joins data, systems and evaluation, and reads no flags."""
