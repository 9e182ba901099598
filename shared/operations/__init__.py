"""What an operator asks: why a user does or does not get a tool, what became of a call, and what is wrong."""
