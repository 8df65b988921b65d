"""Table files, to and from arrays with their columns and labels."""
