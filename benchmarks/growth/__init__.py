"""What ten times the size costs, case by case. Each case takes a size, and gives CPU seconds."""
