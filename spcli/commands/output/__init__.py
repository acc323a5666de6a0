"""What a command shows and writes: its result, tables and progress."""
