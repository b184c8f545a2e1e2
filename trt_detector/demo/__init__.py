"""The demo: chooses inputs, starts the nodes, and shows what they find."""
