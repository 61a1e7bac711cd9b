"""Built-in sets, users' files, splits and scaling."""
