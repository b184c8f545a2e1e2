"""The trt-detector command, one file per subcommand."""
