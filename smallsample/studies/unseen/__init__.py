"""Studies of estimates of the unseen mass, on samples from known distributions."""
