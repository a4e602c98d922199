"""What a person runs: the command line, the studies, their statistics, reports and tracking."""
