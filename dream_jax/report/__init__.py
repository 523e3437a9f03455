"""The report: its figures, its plots and its page.

It reads predictions and run folders, and runs no learned system.
"""
