"""The report: its figures, plots and page. It reads predictions, and runs no learned system."""
