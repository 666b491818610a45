"""What is stored, in model files and in the state, and how earlier versions are opened."""
