"""What each model accepts, and how its replies and prices are read."""
