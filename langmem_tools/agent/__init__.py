"""What memory does around an agent's turn, free of any framework. Start at `turn.py`."""
