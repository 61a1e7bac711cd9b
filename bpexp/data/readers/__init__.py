"""Files as tables or as named arrays, before any column has a meaning."""
