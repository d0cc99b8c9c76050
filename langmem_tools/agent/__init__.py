"""What happens around an agent's turn, free of any framework."""
