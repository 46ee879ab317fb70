"""The ML backend's routes and the dashboard."""
