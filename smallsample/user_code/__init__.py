"""Load the user's code that a study names, and record the files and libraries that it uses."""
