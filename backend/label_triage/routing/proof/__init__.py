"""Routing for a proof: the errors that each target allows, and the cheapest sample that proves it."""
