"""The resident process: it watches, keeps time and starts workers, and never holds transcript text."""
