"""What a run recorded: its file, and the questions that it answers."""
