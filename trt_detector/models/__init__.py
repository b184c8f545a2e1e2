"""What a model is: its head, input and labels."""
