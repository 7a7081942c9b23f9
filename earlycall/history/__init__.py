"""What earlier results say: task difficulty, cost and agent ability, and the built-in histories."""
