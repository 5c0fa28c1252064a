"""What a method is, and what it asks of the engines that run it."""
