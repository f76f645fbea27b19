"""Tables, JSON, CSV, plots and HTML pages for library results. No module in this package prints or writes files."""
