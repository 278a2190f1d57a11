"""Three real workers, a real router and a scripted model, on loopback."""
