"""What the DLA can run, and how a model is changed to fit it."""
