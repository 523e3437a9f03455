"""One thin absl script per command. Only this package defines or reads flags."""
