"""From the text of a program to an expression. Python never runs it."""
